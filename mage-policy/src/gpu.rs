//! Asking the GPU drivers what they have. Each list holds names, and whether a device is software.

#[cfg(feature = "wgpu")]
pub(crate) mod wgpu {
    use burn_wgpu::WgpuDevice;
    use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
    use wgpu::{DeviceType, Instance, InstanceDescriptor};

    fn adapters() -> Vec<(WgpuDevice, String)> {
        let backends = AutoGraphicsApi::backend().into();
        let instance = Instance::new(InstanceDescriptor {
            backends,
            ..InstanceDescriptor::new_without_display_handle()
        });
        let found = pollster::block_on(instance.enumerate_adapters(backends));
        let of = |kind: DeviceType, device: fn(usize) -> WgpuDevice| {
            let infos = found
                .iter()
                .map(wgpu::Adapter::get_info)
                .filter(move |info| info.device_type == kind);
            infos.enumerate().map(move |(index, info)| (device(index), info.name))
        };
        of(DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu)
            .chain(of(DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu))
            .chain(of(DeviceType::VirtualGpu, WgpuDevice::VirtualGpu))
            .chain(of(DeviceType::Cpu, |_| WgpuDevice::Cpu).take(1))
            .collect()
    }

    pub fn list() -> Result<Vec<(String, bool)>, String> {
        let found: Vec<_> = adapters()
            .into_iter()
            .map(|(device, name)| (name, device == WgpuDevice::Cpu))
            .collect();
        if found.is_empty() {
            return Err(
                "no adapter was found: install your GPU's Vulkan driver, or use `--backend cpu`"
                    .into(),
            );
        }
        Ok(found)
    }

    pub fn open(index: usize) -> Result<WgpuDevice, String> {
        adapters()
            .into_iter()
            .nth(index)
            .map(|(device, _)| device)
            .ok_or_else(|| format!("wgpu:{index} is gone"))
    }
}

#[cfg(feature = "cuda")]
pub(crate) mod cuda {
    use std::path::{Path, PathBuf};

    use cudarc::driver::{self, result};

    pub fn list() -> Result<Vec<(String, bool)>, String> {
        #[expect(unsafe_code, reason = "the only way to ask for the libraries without a panic")]
        // SAFETY: each call loads a library that Burn would load next, and unloads it again.
        let (has_driver, has_compiler) =
            unsafe { (driver::sys::is_culib_present(), cudarc::nvrtc::sys::is_culib_present()) };
        if !has_driver {
            return Err(
                "no NVIDIA driver (libcuda) was found: install one, or use `--backend cpu`".into(),
            );
        }
        if !has_compiler {
            return Err("NVRTC (libnvrtc) was not found: install the CUDA toolkit and put its \
                libraries on the library path, and build with CUDARC_CUDA_VERSION set to its \
                version (13000 for 13.0)"
                .into());
        }
        if !toolkit().is_some_and(|dir| dir.join("include/cuda_runtime.h").exists()) {
            return Err("the CUDA toolkit's headers were not found: set CUDA_PATH to the folder \
                that holds `include`"
                .into());
        }
        let names = || -> Result<Vec<_>, driver::DriverError> {
            result::init()?;
            let name = |index| Ok((result::device::get_name(result::device::get(index)?)?, false));
            (0..result::device::get_count()?).map(name).collect()
        };
        match names() {
            Ok(names) if names.is_empty() => {
                Err("the driver shows no device: check `nvidia-smi`".into())
            }
            Ok(names) => Ok(names),
            Err(error) => {
                Err(format!("the driver did not start ({:?}): check `nvidia-smi`", error.0))
            }
        }
    }

    /// The folder that Burn will look for headers in.
    fn toolkit() -> Option<PathBuf> {
        let usual = [
            ("/usr/local/cuda", "/usr/local/cuda"),
            ("/opt/cuda", "/opt/cuda"),
            ("/usr/bin/nvcc", "/usr"),
        ];
        let installed = || {
            usual.into_iter().find(|(sign, _)| Path::new(sign).exists()).map(|(_, dir)| dir.into())
        };
        std::env::var_os("CUDA_PATH").map(PathBuf::from).or_else(installed)
    }
}
