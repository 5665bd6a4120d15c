//! Asking NVIDIA's driver what it has.

#![expect(unsafe_code, reason = "cudarc's safe calls panic, or make a context on every device")]

use std::path::{Path, PathBuf};

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
};
use cudarc::driver::{self, DriverError, result};
use cudarc::nvrtc;

use super::kinds::{Backend, Device, Half};

/// Kernels count a buffer's 16-bit elements in 32 bits.
const LARGEST_BUFFER: u64 = (1 << 33) - (1 << 20);

pub fn list() -> Result<Vec<Device>, String> {
    // SAFETY: each call loads a library that Burn would load next, and unloads it again.
    let (has_driver, has_compiler) =
        unsafe { (driver::sys::is_culib_present(), nvrtc::sys::is_culib_present()) };
    if !has_driver {
        return Err(
            "no NVIDIA driver (libcuda) was found: install one, or use `--backend cpu`".into()
        );
    }
    if !has_compiler {
        return Err(
            "NVRTC (libnvrtc) was not found: install the CUDA toolkit and put its libraries \
            on the library path, and build with CUDARC_CUDA_VERSION set to its version (13000 for \
            13.0)"
                .into(),
        );
    }
    check_headers()?;
    let failed = |error: DriverError| {
        format!("the driver did not start ({:?}): check `nvidia-smi`", error.0)
    };
    result::init().map_err(failed)?;
    let compiler = compiler_version()?;
    let count = result::device::get_count().map_err(failed)?;
    if count == 0 {
        return Err("the driver shows no device: check `nvidia-smi`".into());
    }
    let mut usable = Vec::new();
    let mut refused = Vec::new();
    for index in 0..count {
        let (device, architecture) = describe(index, compiler).map_err(failed)?;
        match unsupported(architecture, compiler) {
            Some(cause) => refused.push((device.name, cause)),
            None => usable.push(device),
        }
    }
    if usable.is_empty() {
        return Err(refused.swap_remove(0).1);
    }
    refused.iter().for_each(|(card, cause)| log::warn!("the GPU {card} is passed over: {cause}"));
    Ok(usable)
}

/// The cards that the driver shows, whether or not they can be used.
pub fn nvidia_cards() -> Vec<String> {
    // SAFETY: as in `list`.
    let has_driver = unsafe { driver::sys::is_culib_present() };
    let count = has_driver.then(|| result::init().and_then(|()| result::device::get_count()).ok());
    let name = |index| result::device::get(index).and_then(result::device::get_name).ok();
    (0..count.flatten().unwrap_or(0)).filter_map(name).collect()
}

fn check_headers() -> Result<(), String> {
    let include = toolkit().map(|dir| dir.join("include"));
    let runtime =
        include.as_ref().and_then(|dir| std::fs::read_to_string(dir.join("cuda_runtime.h")).ok());
    match include.zip(runtime) {
        None => Err("the CUDA toolkit's headers were not found: set CUDA_PATH to the folder that \
            holds `include`"
            .into()),
        Some((dir, runtime)) if runtime.contains("\"crt/") && !dir.join("crt").is_dir() => {
            Err(format!(
                "{} lacks the folder `crt`, which its headers include: set CUDA_PATH to a whole toolkit",
                dir.display()
            ))
        }
        Some(_) => Ok(()),
    }
}

/// Why this version of NVRTC cannot compile for a card of `architecture`, if it cannot.
fn unsupported(architecture: i32, (major, minor): (i32, i32)) -> Option<String> {
    let needed = match architecture {
        100.. if (major, minor) < (12, 8) => "12.8 or later",
        89.. if (major, minor) < (11, 8) => "11.8 or later",
        ..75 if major >= 13 => "12",
        _ => return None,
    };
    Some(format!(
        "a card of sm_{architecture} needs NVRTC {needed}, and the library path has {major}.{minor}"
    ))
}

/// NVRTC's version. Kernels reach the driver as PTX, which it refuses from a newer compiler.
fn compiler_version() -> Result<(i32, i32), String> {
    let mut major = 0;
    let mut minor = 0;
    let mut driver = 0;
    // SAFETY: both libraries are present, and the calls write only these integers.
    unsafe {
        nvrtc::sys::nvrtcVersion(&mut major, &mut minor);
        driver::sys::cuDriverGetVersion(&mut driver);
    }
    let driver_major = driver / 1000;
    let driver_minor = driver % 1000 / 10;
    if (major, minor) > (driver_major, driver_minor) {
        return Err(format!(
            "NVRTC is {major}.{minor}, which is newer than the driver's CUDA \
             {driver_major}.{driver_minor}: update the driver, or put an NVRTC no newer than it \
             first on the library path"
        ));
    }
    Ok((major, minor))
}

/// A device, and the number of its architecture.
fn describe(index: i32, compiler: (i32, i32)) -> Result<(Device, i32), DriverError> {
    let device = result::device::get(index)?;
    // SAFETY: the driver has just given this device.
    let (major, minor, memory) = unsafe {
        let attribute = |which| result::device::get_attribute(device, which);
        (attribute(MAJOR)?, attribute(MINOR)?, result::device::total_mem(device)?)
    };
    let device = Device {
        backend: Backend::Cuda,
        index: index as usize,
        name: result::device::get_name(device)?,
        software: false,
        integrated: false,
        memory: Some(memory as u64),
        id: result::device::get_uuid(device)?.bytes.map(|byte| format!("{byte:02x}")).concat(),
        // CubeCL offers bf16 on older cards too, but NVRTC refuses its tiles there.
        half: Some(if major >= 8 { Half::Bf16 } else { Half::F16 }),
        largest_buffer: LARGEST_BUFFER,
        target: format!("sm_{major}{minor} nvrtc {}.{}", compiler.0, compiler.1),
    };
    Ok((device, 10 * major + minor))
}

/// Makes device number `index` this thread's.
pub fn enter(index: usize) -> Result<(), DriverError> {
    let device = result::device::get(index as i32)?;
    // SAFETY: the driver has just given this device. CubeCL uses the same context, and like this
    // never releases it.
    unsafe { result::ctx::set_current(result::primary_ctx::retain(device)?) }
}

/// What other programs, and this one's other models, have left.
pub fn free_memory(index: usize) -> Option<u64> {
    enter(index).and_then(|()| result::mem_get_info()).ok().map(|(free, _)| free as u64)
}

/// The folder that Burn will look for headers in.
fn toolkit() -> Option<PathBuf> {
    let usual = [
        ("/usr/local/cuda", "/usr/local/cuda"),
        ("/opt/cuda", "/opt/cuda"),
        ("/usr/bin/nvcc", "/usr"),
    ];
    let installed =
        || usual.into_iter().find(|(sign, _)| Path::new(sign).exists()).map(|(_, dir)| dir.into());
    std::env::var_os("CUDA_PATH").map(PathBuf::from).or_else(installed)
}
