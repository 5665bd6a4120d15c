//! Large 16-bit matmuls, by NVIDIA's library.
//!
//! CubeCL does not show its stream, so the library has one of its own. Events on the whole context
//! order the two, and the host waits for neither.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Once};

use cubecl::cuda::CudaRuntime;
use cubecl::prelude::*;
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
use cudarc::cublas::{self, CudaBlas, result};
use cudarc::driver::sys::{CUcontext, CUevent, CUresult};
use cudarc::driver::{self, CudaContext, CudaEvent, CudaStream};

use super::memory::{Mat, Number};
use super::operands::{Blas, Matmul};
use crate::device::{Device, Half};
use crate::kernels::Operand;

type CublasResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
type ContextCall = unsafe extern "C" fn(CUcontext, CUevent) -> CUresult;

/// Without it our own kernel does the work, and the log says so once.
pub(super) fn open(client: &ComputeClient<CudaRuntime>, device: &Device) -> Option<Box<dyn Blas>> {
    static WARNED: Once = Once::new();
    let warn = |cause: &_| {
        WARNED.call_once(|| log::warn!("large matmuls are slower without cuBLAS: {cause}"));
    };
    Some(Box::new(Cublas::open(client, device.index).inspect_err(warn).ok()?))
}

struct Cublas {
    client: ComputeClient<CudaRuntime>,
    blas: CudaBlas,
    stream: Arc<CudaStream>,
    before: CudaEvent,
    after: CudaEvent,
    /// `cuCtxRecordEvent` and `cuCtxWaitEvent`, which `cudarc` has only in builds for a new CUDA.
    record_all: ContextCall,
    delay_all: ContextCall,
}

impl Cublas {
    fn open(client: &ComputeClient<CudaRuntime>, index: usize) -> CublasResult<Self> {
        // SAFETY: it loads the library, and unloads it again.
        if !unsafe { cublas::sys::is_culib_present() } {
            return Err("libcublas is not on the library path".into());
        }
        // SAFETY: the driver is loaded for good, and both have this type in its header.
        let find = |name| unsafe { driver::sys::culib().get::<ContextCall>(name).map(|f| *f) };
        let (Ok(record_all), Ok(delay_all)) = (find("cuCtxRecordEvent"), find("cuCtxWaitEvent"))
        else {
            return Err("the driver is older than CUDA 12.5".into());
        };
        let context = CudaContext::new(index)?;
        let stream = context.new_stream()?;
        Ok(Self {
            client: client.clone(),
            blas: CudaBlas::new(stream.clone())?,
            before: context.new_event(None)?,
            after: context.new_event(None)?,
            stream,
            record_all,
            delay_all,
        })
    }

    /// The library's matrices are column-major, so it is asked for `outᵀ = bᵀ · aᵀ`.
    fn gemm(
        &self,
        Matmul { out, a, b }: &Matmul<'_>,
        [a_address, b_address, out_address]: [*mut c_void; 3],
        [alpha, beta]: [f32; 2],
    ) -> CublasResult<()> {
        let operation = |side: &Operand<'_, Mat>| match side {
            Operand::Plain(_) => cublasOperation_t::CUBLAS_OP_N,
            Operand::Transposed(_) => cublasOperation_t::CUBLAS_OP_T,
        };
        let number = |x: &Mat| match x.number {
            Number::Half(Half::Bf16) => cudaDataType::CUDA_R_16BF,
            Number::Half(Half::F16) => cudaDataType::CUDA_R_16F,
            _ => cudaDataType::CUDA_R_32F,
        };
        // SAFETY: each address starts a matrix of the size and stride that go with it.
        Ok(unsafe {
            result::gemm_ex(
                *self.blas.handle(),
                operation(b),
                operation(a),
                out.columns as c_int,
                out.rows as c_int,
                a.size()[1] as c_int,
                (&raw const alpha).cast(),
                b_address,
                number(b.mat()),
                b.mat().stride as c_int,
                a_address,
                number(a.mat()),
                a.mat().stride as c_int,
                (&raw const beta).cast(),
                out_address,
                number(out),
                out.stride as c_int,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }?)
    }
}

impl Blas for Cublas {
    fn multiply(&self, matmul: &Matmul<'_>, factor: f32, add: bool) -> Result<(), String> {
        let Matmul { out, a, b } = matmul;
        // On CubeCL's own thread, which has made every earlier launch and can make no later one.
        let launched = self.client.exclusive(|| -> CublasResult<()> {
            let address = |x: &Mat| -> CublasResult<*mut c_void> {
                Ok(self.client.get_resource(x.handle())?.resource().ptr as *mut c_void)
            };
            let addresses = [address(a.mat())?, address(b.mat())?, address(out)?];
            let context = self.stream.context().cu_ctx();
            // SAFETY: the context and the event are this one's own.
            unsafe { (self.record_all)(context, self.before.cu_event()) }.result()?;
            self.stream.wait(&self.before)?;
            self.gemm(matmul, addresses, [factor, f32::from(add)])?;
            self.after.record(&self.stream)?;
            // SAFETY: as above.
            Ok(unsafe { (self.delay_all)(context, self.after.cu_event()) }.result()?)
        });
        launched.map_err(Into::into).flatten().map_err(|cause| format!("cuBLAS: {cause}"))
    }
}
