//! The other tests prove nothing unless the double catches the mistakes that they look for.

use std::ptr::null_mut;

use cudarc::driver::sys::*;
use testkit::{Process, gpu};

use crate::use_device;

fn event(flags: u32) -> CUevent {
    let mut event = null_mut();
    assert_eq!(unsafe { cuEventCreate(&mut event, flags) } as u32, 0);
    event
}

#[test]
fn it_reports_forbidden_calls_whose_result_is_ignored() {
    let finished = Process::with_gpu().run_unchecked(|| unsafe {
        use_device(0);
        let stream = gpu!("stream") as CUstream;
        let done = event(0);
        let _ = (cuInit(0), cuDevicePrimaryCtxRetain(&mut null_mut(), 0), cuCtxSynchronize());
        let _ = (cuStreamSynchronize(stream), cuEventSynchronize(done), cuStreamWaitEvent(stream, done, 0));
        gpu!("begin_capture {} 0", stream as usize);
        let _ = (cuEventQuery(done), cuStreamGetId(stream, &mut 0));
        let _ = (cuStreamDestroy_v2(stream), cuEventRecord(done, stream));
    });
    assert_eq!(finished.stderr.matches("VIOLATION").count(), 9, "{}", finished.stderr);
}

#[test]
fn it_answers_as_the_header_and_the_hardware_do() {
    Process::with_gpu().run(|| unsafe {
        gpu!("engine 1");
        let code = |result: CUresult| result as u32;
        assert_eq!(code(cuEventCreate(&mut null_mut(), 0)), 201);
        use_device(0);
        let foreign = event(0);
        let _ = cuEventRecord(foreign, null_mut());
        use_device(0);
        let handle = gpu!("stream");
        let first = event(0);
        let second = event(0);
        let untimed = event(2);
        let mut ms = 0.0;
        let stream = handle as CUstream;
        assert_eq!([cuEventQuery(first), cuEventElapsedTime_v2(&mut ms, first, second)].map(code), [0, 400]);
        assert_eq!(code(cuEventRecord(foreign, stream)), 400);

        gpu!("freeze {handle}");
        let _ =
            (cuEventRecord(first, null_mut()), cuEventRecord(second, stream), cuEventRecord(untimed, stream));
        assert_eq!(
            [cuEventQuery(second), cuEventElapsedTime_v2(&mut ms, first, second)].map(code),
            [600, 600]
        );
        gpu!("thaw {handle}");
        let _ = cuStreamSynchronize(stream);
        assert_eq!(
            [untimed, foreign].map(|other| code(cuEventElapsedTime_v2(&mut ms, first, other))),
            [400, 400]
        );
        assert!(code(cuEventElapsedTime_v2(&mut ms, second, first)) == 0 && ms < 0.0);

        gpu!("begin_capture {handle} 0");
        assert_eq!(code(cuEventElapsedTime_v2(&mut ms, first, second)), 0);
        assert_eq!([cuEventQuery(first), cuStreamEndCapture(stream, &mut null_mut())].map(code), [900, 901]);
        gpu!("begin_capture {handle} 2");
        let _ = cuEventRecord(first, stream);
        assert_eq!([cuEventQuery(first), cuStreamEndCapture(stream, &mut null_mut())].map(code), [907, 901]);
        assert_eq!([cuEventQuery(first), cuEventElapsedTime_v2(&mut ms, first, second)].map(code), [1, 1]);
    });
}

#[test]
fn it_refuses_allocation_in_a_capture_and_a_branch_that_is_not_joined() {
    let finished = Process::with_gpu().run_unchecked(|| unsafe {
        use_device(0);
        let [main, side] = [gpu!("stream"), gpu!("stream")];
        let end_capture = || cuStreamEndCapture(main as CUstream, &mut null_mut()) as u32;
        let mut memory = [0u64; 8];
        gpu!("begin_capture {main} 0");
        let _ = cuModuleLoadData(&mut null_mut(), c"".as_ptr().cast());
        let _ = cuMemHostRegister_v2(memory.as_mut_ptr().cast(), 64, 0);
        eprintln!("ended with {}", end_capture());

        gpu!("begin_capture {main} 0");
        gpu!("wait {side} for {main}");
        gpu!("work {side} 1000");
        eprintln!("ended with {}", end_capture());
    });
    assert_eq!(finished.stderr.matches("VIOLATION").count(), 2, "{}", finished.stderr);
    assert!(finished.stderr.contains("ended with 901\nended with 904"), "{}", finished.stderr);
}
