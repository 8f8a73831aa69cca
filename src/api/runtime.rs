//! Where models are built and run.

use super::options::define::job;
use crate::backend;
use crate::given::Given;

/// The back end and the native libraries. The default takes a GPU where there is one, and
/// downloads what is missing. It describes a machine, so each job takes from it only what it uses.
///
/// ```
/// use engine_build::{BackendChoice, Runtime};
///
/// let runtime = Runtime::default().backend(BackendChoice::Cpu).offline(true);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    pub(super) runtime: backend::Runtime,
    given: Given,
}

job!(Runtime);

impl Runtime {
    /// Whether calls are replayed from CUDA graphs, as they are by default.
    #[must_use]
    pub fn cuda_graphs(mut self, cuda_graphs: bool) -> Self {
        self.runtime.no_cuda_graph = !cuda_graphs;
        self
    }
}
