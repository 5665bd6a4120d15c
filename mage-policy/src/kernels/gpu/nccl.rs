//! Slabs from device to device, by NCCL.
//!
//! CubeCL does not show its stream, so the collectives have one of their own, and each side waits for
//! the other. The library is opened here, since `cudarc` does not look for it under its usual name.
//!
//! NCCL's own calls wait for ever for a rank that has failed. So a communicator starts on a thread
//! that can be given up, and later operations are polled.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use cubecl::prelude::*;
use cudarc::driver::result::stream::{self, StreamKind};
use cudarc::driver::sys::{CUresult, CUstream, cuStreamQuery};
use cudarc::driver::{DriverError, result};
use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};
use libloading::Library;

use super::device::{Gpu, on_cuda};
use super::memory::Mat;
use crate::device::cuda::enter;
use crate::error::{Error, Result};
use crate::kernels::LinkOffer;
use crate::peers::{Peers, gather};

const FILE: &str = "libnccl.so.2";
/// How long the ranks may take to connect, and an operation to end. It may wait for a slower rank.
const TO_START: Duration = Duration::from_secs(300);
const TO_FINISH: Duration = Duration::from_secs(1800);
const POLL: Duration = Duration::from_micros(100);

/// 0 is success. A newer library may give one that no list has yet.
type Status = c_int;
type DevicePointer = *mut c_void;
/// The error is the cause alone.
type NcclResult<T> = std::result::Result<T, String>;

/// The functions of `nccl.h` that are called.
struct Functions {
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
    unique_id: unsafe extern "C" fn(*mut ncclUniqueId) -> Status,
    init_rank: unsafe extern "C" fn(*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> Status,
    abort: unsafe extern "C" fn(ncclComm_t) -> Status,
    async_error: unsafe extern "C" fn(ncclComm_t, *mut Status) -> Status,
    group_start: unsafe extern "C" fn() -> Status,
    group_end: unsafe extern "C" fn() -> Status,
    reduce: unsafe extern "C" fn(
        DevicePointer,
        DevicePointer,
        usize,
        ncclDataType_t,
        ncclRedOp_t,
        c_int,
        ncclComm_t,
        CUstream,
    ) -> Status,
    broadcast: unsafe extern "C" fn(
        DevicePointer,
        DevicePointer,
        usize,
        ncclDataType_t,
        c_int,
        ncclComm_t,
        CUstream,
    ) -> Status,
    _library: Library,
}

// SAFETY: each function has the type that the header gives it, and the library is never unloaded.
static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| unsafe {
    let library = Library::new(FILE).ok()?;
    Some(Functions {
        error_string: *library.get("ncclGetErrorString").ok()?,
        unique_id: *library.get("ncclGetUniqueId").ok()?,
        init_rank: *library.get("ncclCommInitRank").ok()?,
        abort: *library.get("ncclCommAbort").ok()?,
        async_error: *library.get("ncclCommGetAsyncError").ok()?,
        group_start: *library.get("ncclGroupStart").ok()?,
        group_end: *library.get("ncclGroupEnd").ok()?,
        reduce: *library.get("ncclReduce").ok()?,
        broadcast: *library.get("ncclBroadcast").ok()?,
        _library: library,
    })
});

impl Functions {
    fn check(&self, status: Status) -> NcclResult<()> {
        // SAFETY: it gives a constant string for any status.
        let cause = || unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        if status == 0 { Ok(()) } else { Err(cause().into()) }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Collective {
    /// Makes the root's floats the sum of every rank's.
    Reduce,
    /// Gives every rank the root's bytes.
    Broadcast,
}

/// One rank's end of a communicator.
pub(super) struct Nccl {
    functions: &'static Functions,
    communicator: ncclComm_t,
    stream: CUstream,
}

// SAFETY: both handles may be used from any thread, and a model makes one call at a time.
unsafe impl Send for Nccl {}
// SAFETY: as above.
unsafe impl Sync for Nccl {}

impl Nccl {
    pub fn offer<R: Runtime>(gpu: &Gpu<R>) -> Option<LinkOffer> {
        on_cuda(&gpu.client).map(|_| LinkOffer {
            device: gpu.design.settings.device.id.clone(),
            form: gpu.design.half.map_or("f32".into(), |half| format!("{half:?}").to_lowercase()),
            obstacle: FUNCTIONS.is_none().then(|| format!("{FILE} is not on the library path")),
        })
    }

    /// Every rank must call it, and gets the first failure of any. Rank 0 makes the communicator's
    /// name, and `peers` pass that on.
    pub fn join<R: Runtime>(gpu: &Gpu<R>, peers: &dyn Peers) -> NcclResult<Self> {
        let functions = FUNCTIONS.as_ref().expect("it was offered");
        let failed = |rank: usize, cause: &str| format!("on rank {rank} it did not start: {cause}");
        let mut id = ncclUniqueId { internal: [0; _] };
        // SAFETY: it writes only the name.
        let named =
            (peers.rank() == 0).then(|| functions.check(unsafe { (functions.unique_id)(&mut id) }));
        let name = named.unwrap_or(Ok(())).map(|()| id.internal.to_vec());
        let names = gather(peers, &name).map_err(|error| error.to_string())?;
        id.internal.copy_from_slice(names[0].as_ref().map_err(|cause| failed(0, cause))?);

        let (sender, started) = mpsc::channel();
        let [device, size, rank] = [gpu.design.settings.device.index, peers.size(), peers.rank()];
        thread::spawn(move || drop(sender.send(Self::start(functions, id, device, [size, rank]))));
        let begun = Instant::now();
        let mut own = None;
        loop {
            own = own.or_else(|| started.recv_timeout(Duration::from_millis(50)).ok());
            let late = || Err(format!("it had not connected after {} s", TO_START.as_secs()));
            own = own.or_else(|| (begun.elapsed() > TO_START).then(late));
            let state = own.as_ref().map(|own| own.as_ref().map(drop).map_err(String::clone));
            let states = gather(peers, &state).map_err(|error| error.to_string())?;
            for (rank, state) in states.iter().enumerate() {
                state
                    .iter()
                    .try_for_each(|own| own.clone().map_err(|cause| failed(rank, &cause)))?;
            }
            if let Some(own) = own.take_if(|_| states.iter().all(Option::is_some)) {
                return own;
            }
        }
    }

    /// Joins, and makes each kind of call once, since NCCL connects only at the first.
    fn start(
        functions: &'static Functions,
        id: ncclUniqueId,
        device: usize,
        ranks: [usize; 2],
    ) -> NcclResult<Self> {
        let [size, rank] = ranks.map(|number| number as c_int);
        let stream = enter(device)
            .and_then(|()| stream::create(StreamKind::NonBlocking))
            .map_err(of_driver)?;
        let mut communicator = std::ptr::null_mut();
        // SAFETY: this rank's device is current, and every rank gives the same name.
        functions.check(unsafe { (functions.init_rank)(&mut communicator, size, id, rank) })?;
        let own = Self { functions, communicator, stream };
        // SAFETY: the buffer has one float, whose value nothing reads, and outlives the calls.
        unsafe {
            let at = result::malloc_sync(size_of::<f32>()).map_err(of_driver)?;
            for what in [Collective::Reduce, Collective::Broadcast] {
                own.group(|| own.enqueue(what, at as DevicePointer, size_of::<f32>(), 0))?;
            }
            result::free_sync(at).map_err(of_driver)?;
        }
        Ok(own)
    }

    /// # Safety
    /// The device has this many `bytes` from `at` on.
    unsafe fn enqueue(
        &self,
        what: Collective,
        at: DevicePointer,
        bytes: usize,
        root: c_int,
    ) -> NcclResult<()> {
        use ncclDataType_t::{ncclFloat32, ncclUint8};

        let Self { functions, communicator, stream } = *self;
        let floats = bytes / size_of::<f32>();
        let sum = ncclRedOp_t::ncclSum;
        // SAFETY: NCCL works in place where both buffers are one.
        functions.check(unsafe {
            match what {
                Collective::Reduce => {
                    (functions.reduce)(at, at, floats, ncclFloat32, sum, root, communicator, stream)
                }
                Collective::Broadcast => {
                    (functions.broadcast)(at, at, bytes, ncclUint8, root, communicator, stream)
                }
            }
        })
    }

    /// Runs a collective on each of `slabs`, with the root that is beside it, and waits for all.
    pub fn run<R: Runtime>(
        &self,
        gpu: &Gpu<R>,
        what: Collective,
        slabs: &[(&Mat, usize)],
    ) -> Result<()> {
        let client = on_cuda(&gpu.client).expect("it was offered");
        let resources =
            slabs.iter().map(|(slab, _)| gpu.fault.pass(client.get_resource(slab.handle())));
        let resources = resources.collect::<Result<Vec<_>>>()?;
        gpu.wait()?;
        let calls = || {
            slabs.iter().zip(&resources).try_for_each(|(&(slab, root), resource)| {
                let at = resource.resource().ptr as DevicePointer;
                // SAFETY: the slab has that many bytes.
                unsafe { self.enqueue(what, at, slab.stored_bytes(), root as c_int) }
            })
        };
        let done = enter(gpu.design.settings.device.index)
            .map_err(of_driver)
            .and_then(|()| self.group(calls));
        done.map_err(|cause| {
            Error::Failed(format!("NCCL failed: {cause}. Set NCCL_DEBUG=WARN to see why"))
        })
    }

    /// Makes `calls` as one group, and waits until they have ended or have failed.
    fn group(&self, calls: impl FnOnce() -> NcclResult<()>) -> NcclResult<()> {
        let functions = self.functions;
        // SAFETY: the group is ended whatever its calls give.
        functions.check(unsafe { (functions.group_start)() })?;
        let called = calls();
        // SAFETY: it was started above.
        called.and(functions.check(unsafe { (functions.group_end)() }))?;
        let begun = Instant::now();
        while begun.elapsed() < TO_FINISH {
            let mut status = 0;
            // SAFETY: the stream and the communicator are this one's own, and only `status` is written.
            match unsafe { cuStreamQuery(self.stream) } {
                CUresult::CUDA_ERROR_NOT_READY => {
                    // SAFETY: as above.
                    functions
                        .check(unsafe { (functions.async_error)(self.communicator, &mut status) })?
                }
                ended => return ended.result().map_err(of_driver),
            }
            functions.check(status)?;
            thread::sleep(POLL);
        }
        Err(format!("an operation had not ended after {} s", TO_FINISH.as_secs()))
    }
}

fn of_driver(error: DriverError) -> String {
    format!("{:?}", error.0)
}

impl Drop for Nccl {
    /// Destroying it would wait for the other ranks, which a failed one must not.
    fn drop(&mut self) {
        // SAFETY: aborting ends whatever is under way, and neither is used again.
        unsafe {
            (self.functions.abort)(self.communicator);
            let _ = stream::destroy(self.stream);
        }
    }
}
