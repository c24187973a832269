//! Lets the equivalent calls of one query share one execution. Only physical plans own a result, so it is freed with
//! its query.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use datafusion::catalog::Session;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::{DataFusionError, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, WeakShared};

use super::call::Call;
use crate::context::lock_ignoring_poison;
use crate::function::JobOutput;

type SharedResult = Result<Arc<dyn JobOutput>, Arc<DataFusionError>>;

enum ExecutionState {
    Planned,
    /// Weak, so that dropping the last stream that awaits the execution cancels it.
    Running(WeakShared<BoxFuture<'static, SharedResult>>),
    Finished(SharedResult),
}

/// The lazily computed result of one call in one query.
pub struct CachedResult {
    pub call: Arc<Call>,
    /// DataFusion creates one alias generator per query, so its address identifies the query.
    query_id: Arc<AliasGenerator>,
    state: Mutex<ExecutionState>,
}

impl CachedResult {
    fn new(call: &Arc<Call>, query_id: &Arc<AliasGenerator>) -> Arc<Self> {
        let state = Mutex::new(ExecutionState::Planned);
        Arc::new(Self { call: Arc::clone(call), query_id: Arc::clone(query_id), state })
    }

    /// Creates an uncomputed result for the same call.
    pub fn clone_uncomputed(&self) -> Arc<Self> {
        Self::new(&self.call, &self.query_id)
    }

    /// Returns the result. `execution` is polled only if no other use of the call has started one.
    pub async fn get_or_execute(
        self: Arc<Self>,
        execution: BoxFuture<'static, Result<Box<dyn JobOutput>>>,
    ) -> Result<Arc<dyn JobOutput>> {
        let shared = {
            let mut state = lock_ignoring_poison(&self.state);
            let running = match &*state {
                ExecutionState::Planned => None,
                ExecutionState::Running(running) => running.upgrade(),
                ExecutionState::Finished(result) => return result.clone().map_err(DataFusionError::Shared),
            };
            running.unwrap_or_else(|| {
                let shared = Arc::clone(&self).store_result(execution).boxed().shared();
                *state = shared.downgrade().map_or(ExecutionState::Planned, ExecutionState::Running);
                shared
            })
        };
        shared.await.map_err(DataFusionError::Shared)
    }

    async fn store_result(self: Arc<Self>, execution: BoxFuture<'static, Result<Box<dyn JobOutput>>>) -> SharedResult {
        let result: SharedResult = execution.await.map(Arc::from).map_err(Arc::new);
        *lock_ignoring_poison(&self.state) = ExecutionState::Finished(result.clone());
        result
    }

    fn is_planned(&self) -> bool {
        matches!(*lock_ignoring_poison(&self.state), ExecutionState::Planned)
    }
}

impl fmt::Debug for CachedResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CachedResult({})", self.call)
    }
}

/// The results of a session's live physical plans.
#[derive(Debug, Default)]
pub struct ResultCache(Mutex<Vec<Weak<CachedResult>>>);

impl ResultCache {
    /// Returns the entry of an equivalent call in the query that `session` is planning, or else a new entry.
    pub fn get_or_insert(&self, call: &Arc<Call>, session: &dyn Session) -> Arc<CachedResult> {
        let query_id = &session.execution_props().alias_generator;
        let mut entries = lock_ignoring_poison(&self.0);
        entries.retain(|entry| entry.strong_count() > 0);
        // An entry that has started belongs to an earlier execution of the same data frame.
        let is_reusable = |entry: &Arc<CachedResult>| {
            Arc::ptr_eq(&entry.query_id, query_id) && entry.is_planned() && entry.call.is_equivalent(call)
        };
        entries.iter().filter_map(Weak::upgrade).find(is_reusable).unwrap_or_else(|| {
            let entry = CachedResult::new(call, query_id);
            entries.push(Arc::downgrade(&entry));
            entry
        })
    }
}
