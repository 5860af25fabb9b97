//! Where a rank stands in its job.

use super::schema::group;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Placement {
    /// `None` in a front end, which records only requests.
    pub(crate) rank: Option<u32>,
    pub(crate) world_size: Option<u32>,
    /// Each parallel group's name, and the rank's position in it.
    pub(crate) groups: Vec<(String, u32)>,
}

impl Placement {
    /// Its position in the data-parallel group.
    pub(crate) fn replica(&self) -> Option<u32> {
        self.groups.iter().find(|(name, _)| name == group::DATA).map(|(_, position)| *position)
    }
}
