//! How much more memory this process may take.

use std::fmt;
use std::fs::read_to_string;
use std::path::Path;

pub(super) struct Room {
    name: &'static str,
    limit_bytes: u64,
    pub(super) free_bytes: u64,
}

impl Room {
    fn new(name: &'static str, limit_bytes: u64, used_bytes: u64) -> Self {
        Self { name, limit_bytes, free_bytes: limit_bytes.saturating_sub(used_bytes) }
    }
}

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {} MiB, with {} MiB free", self.name, self.limit_bytes >> 20, self.free_bytes >> 20)
    }
}

/// `None` where the system does not say.
pub(super) fn tightest() -> Option<Room> {
    let memberships = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let of_process = [machine(), address_space(), resource("ulimit -d", "Max data size", "VmData:")];
    let of_groups = cgroups(Path::new("/sys/fs/cgroup"), &memberships);
    of_process.into_iter().flatten().chain(of_groups).min_by_key(|room| room.free_bytes)
}

pub(super) fn address_space() -> Option<Room> {
    resource("ulimit -v", "Max address space", "VmSize:")
}

fn machine() -> Option<Room> {
    let text = read_to_string("/proc/meminfo").ok()?;
    let limit_bytes = number_after(&text, "MemTotal:")? << 10;
    Some(Room {
        name: "the machine's memory",
        limit_bytes,
        free_bytes: number_after(&text, "MemAvailable:")? << 10,
    })
}

fn resource(name: &'static str, limit_label: &str, use_label: &str) -> Option<Room> {
    let limit_bytes = number_after(&read_to_string("/proc/self/limits").ok()?, limit_label)?;
    let used_bytes = number_after(&read_to_string("/proc/self/status").ok()?, use_label)? << 10;
    Some(Room::new(name, limit_bytes, used_bytes))
}

/// The names of a version's files and figures.
struct Version {
    limit: &'static str,
    usage: &'static str,
    /// Reading a trace fills a group with cached files, which the kernel gives back when it must.
    cached: [&'static str; 2],
}

const V1: Version = Version {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cached: ["total_active_file ", "total_inactive_file "],
};
const V2: Version =
    Version { limit: "memory.max", usage: "memory.current", cached: ["active_file ", "inactive_file "] };

/// The process's own groups, and those above them. A container may see its own as the root.
fn cgroups(root: &Path, memberships: &str) -> Vec<Room> {
    let mut rooms = Vec::new();
    for line in memberships.lines() {
        let (mount, version, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => (root.to_owned(), V2, path),
            [_, "memory", path] => (root.join("memory"), V1, path),
            _ => continue,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        rooms.extend(groups.filter_map(|group| cgroup(&mount.join(group), &version)));
    }
    rooms
}

fn cgroup(folder: &Path, version: &Version) -> Option<Room> {
    let read = |name| read_to_string(folder.join(name)).ok();
    let limit_bytes = number_after(&read(version.limit)?, "")?;
    let usage_bytes = number_after(&read(version.usage)?, "")?;
    let statistics = read("memory.stat")?;
    let cached_bytes = version.cached.iter().filter_map(|label| number_after(&statistics, label)).sum();
    Some(Room::new("the cgroup's limit", limit_bytes, usage_bytes.saturating_sub(cached_bytes)))
}

/// `None` for `max` and `unlimited` too.
fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free_bytes(memberships: &str, files: &[(&str, &str)]) -> Vec<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = root.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        cgroups(root.path(), memberships).iter().map(|room| room.free_bytes).collect()
    }

    #[test]
    fn a_parent_groups_limit_holds_and_cached_files_count_as_free() {
        let files = [
            ("pod/app/memory.max", "max\n"),
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "990\n"),
            ("pod/memory.stat", "anon 290\ninactive_file 500\nactive_file 200\n"),
        ];
        assert_eq!(free_bytes("0::/pod/app\n", &files), [710]);
    }

    #[test]
    fn a_container_on_version_one_finds_its_limit_at_the_root() {
        let files = [
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "600\n"),
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
        ];
        assert_eq!(free_bytes("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n", &files), [500]);
    }
}
