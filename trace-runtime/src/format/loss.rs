//! Why a span can be lost.

macro_rules! losses {
    ($($(#[$doc:meta])* $name:ident = $reason:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Loss {
            $($(#[$doc])* $name,)*
        }

        impl Loss {
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)*];

            /// The `reason` of its `trace.gap` row.
            pub(crate) fn reason(self) -> &'static str {
                [$($reason,)*][self as usize]
            }
        }
    };
}

losses! {
    QueueFull = "queue_full",
    WriteError = "write_error",
    /// A row's fields or members are more than a queue can take.
    TooLarge = "too_large",
    Unfinished = "unfinished",
    /// One driver call failed, and recording goes on.
    DriverError = "driver_error",
    /// The span ended on another thread, where the per-thread stream is another stream.
    ThreadChanged = "thread_changed",
    DeviceFault = "device_fault",
    ContextDestroyed = "context_destroyed",
    DriverShutdown = "driver_shutdown",
    NoDriver = "no_driver",
    /// Later replays filled the ring of marks before this one was read.
    MarksOverwritten = "marks_overwritten",
    /// Two replays ran at once, so their marks cannot be told apart.
    ReplaysOverlapped = "replays_overlapped",
}
