//! Reaching a device through CubeCL.

use std::path::PathBuf;
use std::sync::Arc;

use cubecl::config::cache::CacheConfig;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::prelude::*;

use crate::device::{Device, DeviceFault};
use crate::error::Result;

/// Where compiled kernels are kept. CubeCL finds a kernel by its name
/// alone, so each version of the source, and each kind of device, has a folder of its own.
fn cache(device: &Device) -> Option<PathBuf> {
    let usual = || dirs::cache_dir().map(|dir| dir.join("mage/kernels"));
    let root = std::env::var_os("MAGE_KERNEL_CACHE").map(PathBuf::from).or_else(usual)?;
    Some(root.join(env!("MAGE_KERNELS")).join(device.model()))
}

/// A client for `device`, whose failures raise `fault`.
pub(crate) fn connect<R: Runtime>(
    address: &R::Device,
    device: &Device,
    fault: &DeviceFault,
) -> Result<ComputeClient<R>> {
    if let Some(dir) = cache(device) {
        let mut config = CubeClRuntimeConfig::get().as_ref().clone();
        config.compilation.cache = Some(CacheConfig::File(dir.clone()));
        config.autotune.cache = CacheConfig::File(dir);
        *CubeClRuntimeConfig::storage().lock() = Some(Arc::new(config));
    }
    let client = R::client(address);
    fault.pass(client.exclusive(|| fault.watch_thread()))?;
    Ok(client)
}
