//! Runs a compute shader, checks its result, and leaks its 16 MiB storage buffer.
//!
//!     cargo run --example wgpu_leak --features wgpu
//!
//! It needs a Vulkan driver. One in software will do: Debian's is `mesa-vulkan-drivers`.

use memledger::wgpu::{TrackedBuffer, TrackedDevice};
use std::error::Error;
use std::process::ExitCode;
use wgpu::BufferUsages;

memledger::install!();

const VALUES: u32 = 4 << 20;
const BYTES: u64 = 4 * VALUES as u64;
const SHADER: &str = "
    @group(0) @binding(0) var<storage, read_write> values: array<u32>;

    @compute @workgroup_size(256)
    fn main(@builtin(global_invocation_id) id: vec3<u32>) {
        values[id.x] = 3 * id.x + 1;
    }";

fn descriptor(label: &str, usage: BufferUsages) -> wgpu::BufferDescriptor<'_> {
    wgpu::BufferDescriptor { label: Some(label), size: BYTES, usage, mapped_at_creation: false }
}

fn compute(device: &TrackedDevice, queue: &wgpu::Queue) -> TrackedBuffer {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
    let results = device.create_buffer(&descriptor("results", usage));
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(SHADER.into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: results.as_entire_binding() }],
    });
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &bindings, &[]);
    pass.dispatch_workgroups(VALUES / 256, 1, 1);
    drop(pass);
    queue.submit([encoder.finish()]);
    results
}

fn check(
    device: &TrackedDevice,
    queue: &wgpu::Queue,
    results: &wgpu::Buffer,
) -> Result<(), Box<dyn Error>> {
    let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
    let readback = device.create_buffer(&descriptor("readback", usage));
    let mut encoder = device.create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(results, 0, &readback, 0, BYTES);
    queue.submit([encoder.finish()]);
    readback.map_async(wgpu::MapMode::Read, .., |_| ());
    device.poll(wgpu::PollType::wait_indefinitely())?;
    let bytes = readback.get_mapped_range(..)?;
    let values = bytes.as_chunks().0.iter().map(|&value| u32::from_le_bytes(value));
    if !values.eq((0..VALUES).map(|index| 3 * index + 1)) {
        return Err("the shader's result is wrong".into());
    }
    println!("{VALUES} values are right");
    Ok(())
}

fn run() -> Result<(), Box<dyn Error>> {
    let instance = wgpu::Instance::default();
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))
        .map_err(|error| format!("no GPU or software Vulkan driver was found: {error}"))?;
    println!("running on {}", adapter.get_info().name);
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let device = TrackedDevice::new(device, "wgpu:0");

    let results = compute(&device, &queue);
    check(&device, &queue, &results)?;
    std::mem::forget(results); // the leak
    device.reconcile();
    Ok(())
}

pub(crate) fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
