//! Asking Vulkan or Metal what it has.

use burn::backend::wgpu::WgpuDevice;
use burn::backend::wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
use wgpu::{Adapter, DeviceType, Features, Instance, InstanceDescriptor};

use super::kinds::{Backend, Device, Half, host_memory};

/// The best first, each with the name that Burn opens it by.
fn adapters() -> Vec<(WgpuDevice, Adapter)> {
    let backends = AutoGraphicsApi::backend().into();
    let instance = Instance::new(InstanceDescriptor {
        backends,
        ..InstanceDescriptor::new_without_display_handle()
    });
    let found = pollster::block_on(instance.enumerate_adapters(backends));
    let of = |kind: DeviceType, device: fn(usize) -> WgpuDevice| {
        let alike = found.iter().filter(move |adapter| adapter.get_info().device_type == kind);
        alike.enumerate().map(move |(index, adapter)| (device(index), adapter.clone()))
    };
    of(DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu)
        .chain(of(DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu))
        .chain(of(DeviceType::VirtualGpu, WgpuDevice::VirtualGpu))
        .chain(of(DeviceType::Cpu, |_| WgpuDevice::Cpu).take(1))
        .collect()
}

pub fn list() -> Result<Vec<Device>, String> {
    let describe = |(index, (_, adapter)): (usize, (_, Adapter))| {
        let info = adapter.get_info();
        let limits = adapter.limits();
        let [software, integrated] =
            [DeviceType::Cpu, DeviceType::IntegratedGpu].map(|kind| info.device_type == kind);
        // One that has no memory of its own leaves a third to the rest of the machine.
        let shared = || host_memory().map(|bytes| bytes / 3 * 2);
        Device {
            backend: Backend::Wgpu,
            index,
            name: info.name,
            software,
            integrated,
            memory: if software || integrated { shared() } else { own_memory(&adapter) },
            id: Some(info.device_pci_bus_id)
                .filter(|id| !id.is_empty())
                .unwrap_or(index.to_string()),
            half: adapter.features().contains(Features::SHADER_F16).then_some(Half::F16),
            largest_buffer: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
            target: String::new(),
        }
    };
    let found: Vec<_> = adapters().into_iter().enumerate().map(describe).collect();
    if found.is_empty() {
        return Err(
            "no adapter was found: install your GPU's Vulkan driver, or use `--backend cpu`".into(),
        );
    }
    Ok(found)
}

/// The largest heap on the card. WGPU does not say, so Vulkan is asked.
#[cfg(not(target_vendor = "apple"))]
#[expect(unsafe_code, reason = "the way to Vulkan from WGPU")]
fn own_memory(adapter: &Adapter) -> Option<u64> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the adapter outlives the call, which only reads its properties.
    let memory = unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        let instance = vulkan.shared_instance().raw_instance();
        instance.get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter();
    heaps.filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0).map(|heap| heap.size).max()
}

#[cfg(target_vendor = "apple")]
fn own_memory(_: &Adapter) -> Option<u64> {
    None
}

pub fn open(index: usize) -> Result<WgpuDevice, String> {
    let found = adapters().into_iter().nth(index);
    found.map(|(device, _)| device).ok_or_else(|| format!("wgpu:{index} is gone"))
}
