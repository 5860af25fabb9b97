//! What a failed driver call does to a rank.

use super::driver::Code;
use crate::channel::Channel;
use crate::format::loss::Loss;
use crate::format::message::Timing;
use crate::sys::warning::WarnOnce;

/// Warns, and if the failure is permanent, sets the channel's fault. Returns the timing of the span that
/// the call was for.
#[cold]
pub(super) fn report_failure(channel: &Channel, code: Code) -> Timing<'static> {
    static FAILED_CALL: WarnOnce = WarnOnce::new();
    match code.loss() {
        Loss::DriverError => FAILED_CALL.warn(format_args!(
            "a span was lost to {code}; check that its stream is alive. Later ones are only counted"
        )),
        fault => channel.set_fault(fault, code),
    }
    Timing::Lost(code.loss())
}
