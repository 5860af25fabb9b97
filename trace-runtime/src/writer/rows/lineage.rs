//! Where this process comes from. With it, a reader tells two servers in one folder from one job of
//! many processes, and a restart from a forked child.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::settings;

const MAX_GENERATIONS: usize = 8;

/// What launchers give every rank of one job, on any host.
const JOB_VARIABLES: [&str; 6] =
    ["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID"];

/// Whatever cannot be found out is absent.
pub(crate) struct Lineage {
    /// Processes that share it share their monotonic clock.
    pub(crate) boot_id: Option<String>,
    pub(crate) pid_namespace: Option<u64>,
    /// This process, its parent, and so on. Each is `pid:start`, since a process id alone is reused.
    pub(crate) processes: Vec<String>,
    /// The launcher's variables, joined.
    pub(crate) job: Option<String>,
}

impl Lineage {
    pub(crate) fn of_this_process() -> Self {
        let family = std::iter::successors(Process::read("self"), |child| Process::read(&child.parent));
        let job: Vec<_> = JOB_VARIABLES.into_iter().filter_map(settings::variable).collect();
        Self {
            boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().into()),
            pid_namespace: fs::metadata("/proc/self/ns/pid").ok().map(|namespace| namespace.ino()),
            processes: family.take(MAX_GENERATIONS).map(|process| process.name).collect(),
            job: (!job.is_empty()).then(|| job.join(" ")),
        }
    }
}

struct Process {
    name: String,
    parent: String,
}

impl Process {
    /// `proc_pid_stat(5)` has the layout. The command's name, in brackets, may hold any bytes.
    fn read(pid: &str) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (own_pid, _) = stat.split_once(' ')?;
        let after_name: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let start_ticks = after_name.get(19)?;
        Some(Self { name: format!("{own_pid}:{start_ticks}"), parent: after_name[1].into() })
    }
}
