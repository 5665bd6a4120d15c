//! `mage doctor`.

use mage_policy::{Backend, Device, Diagnosis};
use mage_train::Error;
use serde_json::json;

use crate::{Result, output};

pub fn run(backend: &str, as_json: bool) -> Result<()> {
    let (mut devices, mut unavailable) = (Vec::new(), Vec::new());
    for backend in Backend::ALL {
        match backend.devices() {
            Ok(found) => devices.extend(found),
            Err(error) => unavailable.push(error.to_string()),
        }
    }
    if !as_json {
        let listed = devices.iter().map(|device| {
            format!("{device}{}", if device.software { ", in software" } else { "" })
        });
        let lines: Vec<String> = listed.chain(unavailable.iter().cloned()).collect();
        output::show(&format!("Devices:\n  {}", lines.join("\n  ")))?;
    }

    let device: Device = backend.parse()?;
    output::note(&format!(
        "Checking {device}. A GPU first compiles its shaders, which can take minutes."
    ));
    let found = Diagnosis::of(&device)?;
    output::show(&match as_json {
        true => json!({
            "devices": devices,
            "unavailable": unavailable,
            "checked": device,
            "diagnosis": found,
            "ok": found.agrees(),
        })
        .to_string(),
        false => format!(
            "Burn's kernels on {device}, against the tuned CPU kernels (tolerance {:.0e}):\n  \
             log-probs differ by {:.1e}, and gradients by {:.1e}\n  a rollout takes {:.3} s, and \
             an update {:.3} s",
            found.tolerance,
            found.logprob_error,
            found.gradient_error,
            found.rollout_seconds,
            found.update_seconds,
        ),
    })?;
    if found.agrees() {
        Ok(())
    } else {
        Err(Error::Failed(format!("{device} does not agree with the CPU")))
    }
}
