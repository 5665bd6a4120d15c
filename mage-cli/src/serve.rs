//! `mage serve-agent`: an agent that answers on standard input and output, or over HTTP.

use std::io;

use crate::agent::Chosen;
use crate::progress::Progress;
use crate::{Result, args, http};

pub fn run(args: &args::ServeAgent) -> Result<()> {
    let chosen = Chosen::new(&args.source, None, &args.overrides.set, args.checkpoint)?;
    if let Some(address) = &args.http {
        return http::serve(&chosen, address, args.backend.name.parse()?);
    }
    // Only a served model reaches anything here.
    if let Some(run) = chosen.run.as_ref().filter(|_| !chosen.config.recipe().policy.url.is_empty())
    {
        args.trust.check(run, &chosen.config)?;
    }
    let mut agent = chosen.load(args.backend.name.parse()?, None, &mut Progress::default())?;
    mage_train::serve_agent(&chosen.config, &mut *agent, io::stdin().lock(), io::stdout().lock())
}
