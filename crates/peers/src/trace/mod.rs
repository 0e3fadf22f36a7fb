//! Hit rates on recorded traces of page reads: `AUTO` beside the best of the peers' eviction policies.
//!
//! `file` reads a trace, `replay` runs it through one cache, and `calibrate` finds the capacity at which a peer
//! takes as much resident memory as offheap did.

mod calibrate;
mod file;
mod peers;
mod replay;

use anyhow::{Result, ensure};

use crate::MIB;
use crate::report::{Report, Unit};

pub use file::Trace;
pub use replay::{Cache, contents, stated_costs};

use calibrate::{Calibrated, calibrate};
use peers::Peer;

const BUDGETS_IN_MIB: [usize; 3] = [8, 32, 64];
const HIT_RATE: Unit = Unit::Rate("% hits");

pub fn hits(report: &mut Report<'_>, traces: &[Trace]) -> Result<()> {
    if !report.wants_any(&["trace_hits"]) {
        return Ok(());
    }
    let mut cases = Vec::new();
    for trace in traces {
        for mib in BUDGETS_IN_MIB {
            let name = format!("trace_hits/{}/{mib}MiB", trace.name);
            let ours = Cache::Offheap { budget: mib * MIB }.replay_in_new_process(trace)?;
            eprintln!("{name}: offheap: {ours}");
            let peers = calibrate_all(trace, ours.resident_bytes)?;
            for Calibrated { peer, entries, outcome } in &peers {
                eprintln!("{name}: {peer} with {entries} entries: {outcome}");
            }
            let best = peers.iter().max_by_key(|peer| peer.outcome.hits).expect("there are peers");
            ensure!(best.outcome.hits > 0, "{name}: no peer had a hit, so there is nothing to compare with");
            let (ours, theirs) = (ours.hit_percent(), best.outcome.hit_percent());
            report.add(&format!("{name}/{}", best.peer), ours, theirs, HIT_RATE);
            cases.push((ours, theirs));
        }
    }
    if let Some((ours, theirs)) = cases.into_iter().min_by(|one, other| (one.0 / one.1).total_cmp(&(other.0 / other.1)))
    {
        report.add("trace_hits", ours, theirs, HIT_RATE);
    }
    Ok(())
}

/// Nothing here is timed, so the peers run side by side.
fn calibrate_all(trace: &Trace, resident_bytes: f64) -> Result<Vec<Calibrated>> {
    std::thread::scope(|scope| {
        let threads = Peer::ALL.map(|peer| scope.spawn(move || calibrate(peer, trace, resident_bytes)));
        threads.into_iter().map(|thread| thread.join().expect("calibrating does not panic")).collect()
    })
}
