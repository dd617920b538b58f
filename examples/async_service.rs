//! An axum service whose memory shows in Prometheus and in pprof, by route.
//!
//! ```sh
//! cargo run --example async_service --features metrics,tracing
//! curl localhost:3000/page/1
//! curl localhost:3000/metrics
//! go tool pprof -top localhost:3000/debug/pprof/heap
//! ```
//!
//! `PORT` chooses the port. Ctrl-C prints the summary.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Router, routing::get};
use memledger::{Budget, Domain, Format, Settings};
use metrics_exporter_prometheus::PrometheusBuilder;
use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex};
use tracing::Instrument;
use tracing_subscriber::prelude::*;

memledger::install!(settings = Settings::new().report_on_kill(true));

const PAGE_BYTES: usize = 256 << 10;

/// The bug: nothing is ever evicted.
type Cache = Arc<Mutex<HashMap<u32, String>>>;

fn render_page() -> String {
    "x".repeat(PAGE_BYTES)
}

async fn page(State(cache): State<Cache>, Path(id): Path<u32>) -> String {
    // A scope follows its future across `await`s and threads. So does a span.
    memledger::scoped("page", async {
        let render = async {
            tokio::task::yield_now().await;
            render_page()
        };
        let page = render.instrument(tracing::info_span!("render")).await;
        let mut cache = cache.lock().unwrap();
        cache.insert(id, page);
        format!("{} pages are cached\n", cache.len())
    })
    .await
}

/// A snapshot names every stack, which takes a while: keep it off the runtime's threads.
async fn heap_profile() -> Result<Vec<u8>, StatusCode> {
    let profile = tokio::task::spawn_blocking(|| {
        let mut profile = Vec::new();
        memledger::snapshot().write(Format::Pprof, &mut profile).map(|()| profile)
    });
    profile.await.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// Serves until it is killed.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::registry().with(memledger::tracing::ScopeLayer::new()).init();
    Domain::heap().set_budget(Budget::new(64 << 20));

    let exporter = PrometheusBuilder::new().install_recorder()?;
    let metrics = async move || {
        memledger::metrics::publish();
        exporter.render()
    };
    let app = Router::new()
        .route("/page/{id}", get(page))
        .route("/metrics", get(metrics))
        .route("/debug/pprof/heap", get(heap_profile))
        .with_state(Cache::default());

    // A profile shows the program's source paths and functions, so it stays on loopback.
    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
