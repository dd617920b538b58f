fn main() {
    println!("cargo::rustc-check-cfg=cfg(leak_scan, linux_sys)");
    println!("cargo::rustc-cfg=leak_scan");
}
