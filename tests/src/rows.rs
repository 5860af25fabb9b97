//! Reads traces as plain JSON, so that the recorder's tests do not depend on the reader.

use std::path::{Path, PathBuf};

use serde_json::Value;

pub struct Trace {
    pub files: Vec<PathBuf>,
    pub text: String,
    pub rows: Vec<Value>,
}

impl Trace {
    /// Every whole line of every file in `dir`, which need not exist.
    pub fn read(dir: &Path) -> Self {
        let mut files: Vec<_> =
            dir.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
        files.sort();
        // A live engine may be in the middle of a line, or may just have deleted a segment.
        let texts: Vec<_> =
            files.iter().map(|file| std::fs::read_to_string(file).unwrap_or_default()).collect();
        let lines =
            texts.iter().flat_map(|text| text.split_inclusive('\n')).filter(|line| line.ends_with('\n'));
        let rows = lines.map(|line| serde_json::from_str(line).expect(line)).collect();
        let text = texts.concat();
        Self { files, text, rows }
    }

    pub fn all(&self, phase: &str) -> Vec<&Value> {
        self.rows.iter().filter(|row| row["phase"] == phase).collect()
    }

    pub fn count(&self, phase: &str) -> usize {
        self.all(phase).len()
    }

    #[track_caller]
    pub fn one(&self, phase: &str) -> &Value {
        match self.all(phase)[..] {
            [only] => only,
            ref rows => panic!("{} rows of {phase} in\n{}", rows.len(), self.text),
        }
    }

    /// One key of every row of a phase.
    pub fn column(&self, phase: &str, key: &str) -> Value {
        self.all(phase).iter().map(|row| row[key].clone()).collect()
    }

    /// Checks that the close row and the gaps agree with the rows, and returns written and lost.
    #[track_caller]
    pub fn accounts(&self) -> (u64, u64) {
        let sum = |phase, key| self.all(phase).iter().map(|row| row[key].as_u64().unwrap()).sum::<u64>();
        let written = self.rows.iter().filter(|row| row.get("wall_ms").is_some()).count() as u64;
        assert_eq!(self.count("trace.close"), self.files.len(), "{}", self.text);
        assert_eq!(sum("trace.close", "written"), written);
        assert_eq!(sum("trace.close", "lost"), sum("trace.gap", "spans"));
        (written, sum("trace.close", "lost"))
    }
}
