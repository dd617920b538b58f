use pyo3::prelude::*;

#[cfg(feature = "line")]
memledger::install!(capture = all);

#[pyclass]
struct Vocabulary {
    _ranks: Vec<u32>,
}

#[pymethods]
impl Vocabulary {
    #[new]
    fn new(count: usize) -> Self {
        Self { _ranks: vec![1; count] }
    }
}

#[pyfunction]
fn lose(bytes: usize) {
    std::mem::forget(std::hint::black_box(vec![7u8; bytes]));
    #[cfg(feature = "line")]
    drop(memledger::Domain::new("npu", memledger::Kind::Device).track(4096));
}

#[pymodule]
fn tokens(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Vocabulary>()?;
    module.add_function(wrap_pyfunction!(lose, module)?)
}
