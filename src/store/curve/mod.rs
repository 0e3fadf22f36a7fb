//! What the store's reads would have cost at other budgets. It is a miniature simulation (Waldspurger and others,
//! USENIX ATC 2017): `sampler` logs every access to a few of the blocks in a `Sample`, and the report has `simulation`
//! replay that log under the store's own policy, once for each budget.

mod estimate;
mod lru;
mod model;
mod sample;
mod sampler;
mod simulation;

pub use estimate::CurvePoint;
pub(crate) use estimate::{Estimator, Outcome};
pub(crate) use model::Conditions;
pub(crate) use sample::{Access, Block, dataset_tag};
pub(crate) use sampler::{Sampler, Totals};
