//! The pipeline and the other commands, and their report.

use super::calls::{raised, until_interrupted};
use super::keywords::{Keywords, job_of, respelt};
use crate::api::report_text;
use crate::given::Job;
use crate::{Error, Export, Graft, Pipeline, Verify};
use pyo3::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;

fn run<J: Job, T: Send>(
    py: Python,
    options: Keywords,
    work: impl Send + FnOnce(J) -> Result<T, Error>,
) -> PyResult<T> {
    until_interrupted(py, || work(job_of(options)?).map_err(raised::<J>))
}

#[pyfunction]
pub fn build(py: Python, options: Keywords) -> PyResult<Report> {
    run(py, options, |job: Pipeline| job.run()).map(Report::with_keywords)
}

#[pyfunction]
pub fn verify(py: Python, folder: Option<PathBuf>, options: Keywords) -> PyResult<Report> {
    run(py, options, |job: Verify| job.run(folder.as_deref())).map(Report::with_keywords)
}

#[pyfunction]
pub fn graft(py: Python, model: PathBuf, out: PathBuf, options: Keywords) -> PyResult<Vec<String>> {
    run(py, options, |job: Graft| job.file(model, out))
}

#[pyfunction]
pub fn export(
    py: Python,
    folder: PathBuf,
    triton: PathBuf,
    options: Keywords,
) -> PyResult<Vec<String>> {
    run(py, options, |job: Export| job.run(folder, triton))
}

/// The command line, which takes over the process's signals and its log.
#[pyfunction]
pub fn main(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| crate::cli::exit_code(words))
}

/// What a verification found. It is true if it passed.
#[pyclass(frozen, module = "engine_build")]
pub struct Report(crate::Report);

impl Report {
    /// Its advice names keywords in place of flags.
    fn with_keywords(mut report: crate::Report) -> Self {
        let checks = report.0.runs.iter_mut().flat_map(|run| &mut run.checks);
        checks.for_each(|check| check.detail = check.detail.as_deref().map(respelt));
        Self(report)
    }
}

#[pymethods]
impl Report {
    /// Whether every claim was shown, and no check failed.
    #[getter]
    fn passed(&self) -> bool {
        self.0.passed()
    }

    /// The IDs of the checks that failed.
    #[getter]
    fn failures(&self) -> Vec<&str> {
        self.0.failures()
    }

    /// False if the checks ran graphs on the CPU.
    #[getter]
    fn engines_executed(&self) -> bool {
        self.0.engines_executed()
    }

    /// Everything, in the format of `report.json`.
    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn __bool__(&self) -> bool {
        self.0.passed()
    }

    fn __repr__(&self) -> String {
        report_text::lines(&self.0.0).join("\n")
    }

    /// A frame keeps the page's style and the notebook's apart.
    fn _repr_html_(&self) -> String {
        maud::html! { iframe srcdoc=(self.0.to_html(&[])) title="Report" style="width:100%;height:36rem;border:0" {} }.into_string()
    }
}
