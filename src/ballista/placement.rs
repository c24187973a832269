//! Schedules training jobs on trainer executors, such as those with a GPU. Ballista has no placement constraints.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::ExecutorHeartbeat;
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata};
use ballista_scheduler::cluster::memory::InMemoryClusterState;
use ballista_scheduler::cluster::{BoundTask, ClusterState, ClusterStateEventStream, ExecutorSlot};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use graphcluster_udfs::internal::is_training_node;

/// The prefix of a trainer's executor id.
pub const TRAINER_ID_PREFIX: &str = "trainer-";

/// Wraps Ballista's cluster state. While any trainer is registered, training jobs are bound to trainers only.
#[derive(Default)]
pub struct TrainerPlacement(InMemoryClusterState);

#[async_trait]
impl ClusterState for TrainerPlacement {
    async fn bind_schedulable_tasks(
        &self,
        policy: TaskDistributionPolicy,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
        executors: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        let trainer_ids: HashSet<String> =
            executors.iter().flatten().filter(|id| id.starts_with(TRAINER_ID_PREFIX)).cloned().collect();
        let (mut training_jobs, mut other_jobs) = (HashMap::new(), HashMap::new());
        for (id, job) in jobs.iter() {
            let needs_trainer =
                !trainer_ids.is_empty() && is_training_node(&*job.execution_graph.read().await.physical_plan());
            if needs_trainer { &mut training_jobs } else { &mut other_jobs }.insert(id.clone(), job.clone());
        }
        let mut tasks =
            self.0.bind_schedulable_tasks(policy.clone(), Arc::new(training_jobs), Some(trainer_ids)).await?;
        tasks.extend(self.0.bind_schedulable_tasks(policy, Arc::new(other_jobs), executors).await?);
        Ok(tasks)
    }

    async fn unbind_tasks(&self, slots: Vec<ExecutorSlot>) -> Result<()> {
        self.0.unbind_tasks(slots).await
    }

    async fn register_executor(&self, metadata: ExecutorMetadata, data: ExecutorData) -> Result<()> {
        self.0.register_executor(metadata, data).await
    }

    async fn save_executor_metadata(&self, metadata: ExecutorMetadata) -> Result<()> {
        self.0.save_executor_metadata(metadata).await
    }

    async fn get_executor_metadata(&self, id: &str) -> Result<ExecutorMetadata> {
        self.0.get_executor_metadata(id).await
    }

    async fn registered_executor_metadata(&self) -> Vec<ExecutorMetadata> {
        self.0.registered_executor_metadata().await
    }

    async fn save_executor_heartbeat(&self, heartbeat: ExecutorHeartbeat) -> Result<()> {
        self.0.save_executor_heartbeat(heartbeat).await
    }

    async fn remove_executor(&self, id: &str) -> Result<()> {
        self.0.remove_executor(id).await
    }

    fn executor_heartbeats(&self) -> HashMap<String, ExecutorHeartbeat> {
        self.0.executor_heartbeats()
    }

    fn get_executor_heartbeat(&self, id: &str) -> Option<ExecutorHeartbeat> {
        self.0.get_executor_heartbeat(id)
    }

    async fn cluster_state_events(&self) -> Result<ClusterStateEventStream> {
        self.0.cluster_state_events().await
    }
}
