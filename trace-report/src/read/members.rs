//! Gives a chunk its members and its shape.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::filter::Followed;
use crate::model::{Chunk, Member, Shape};
use crate::row::{Batch, identity};

/// Each batch's identity and members, which are kept once for all the ranks that ran it.
#[derive(Default)]
pub(super) struct Members {
    by_identity: HashMap<Arc<str>, Arc<[Member]>>,
    count: u64,
}

impl Members {
    pub(super) fn describe(&mut self, chunk: &mut Chunk, batch: &Batch, followed: Option<&Followed>) {
        (chunk.identity, chunk.members) = self.intern(batch);
        chunk.capture = batch.pt_capture;
        chunk.shape = Shape::default();
        chunk.shape.add_decodes(batch.decode_tokens as f64, batch.decode_context_tokens as f64);
        for member in &batch.members {
            chunk.shape.add_prefill(member.prefix_tokens, member.new_tokens as f64);
            if followed.is_some_and(|followed| followed.is(&member.request)) {
                chunk.followed = Some((member.prefix_tokens, member.new_tokens));
            }
        }
    }

    /// For a chunk that comes with its own copy.
    pub(super) fn share(&mut self, chunk: &mut Chunk) {
        match self.by_identity.get_key_value(&chunk.identity) {
            Some((identity, members)) => {
                (chunk.identity, chunk.members) = (identity.clone(), members.clone())
            }
            None => self.insert(chunk.identity.clone(), chunk.members.clone()),
        }
    }

    /// Of all the batches.
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    fn insert(&mut self, identity: Arc<str>, members: Arc<[Member]>) {
        self.count += members.len() as u64;
        self.by_identity.insert(identity, members);
    }

    fn intern(&mut self, batch: &Batch) -> (Arc<str>, Arc<[Member]>) {
        let identity = identity(&batch.members);
        if let Some((identity, members)) = self.by_identity.get_key_value(&*identity) {
            return (identity.clone(), members.clone());
        }
        let identity: Arc<str> = identity.into();
        let members = batch.members.iter().map(|member| Member {
            request: member.request.as_str().into(),
            prefix_tokens: member.prefix_tokens,
            new_tokens: member.new_tokens,
        });
        let members: Arc<[_]> = members.collect();
        self.insert(identity.clone(), members.clone());
        (identity, members)
    }
}
