//! Writes the exported wrappers of the API's functions, and has cbindgen declare them in the C headers.
//!
//! The headers go to `include`, beside the library.

mod exports;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use cbindgen::{Builder, Config, DocumentationStyle, Language};

struct Header {
    path: &'static str,
    includes: &'static [&'static str],
    /// Each makes a section, which opens with the module's own documentation.
    modules: &'static [&'static str],
}

const HEADERS: [Header; 3] = [
    Header {
        path: "mxnet/c_api.h",
        includes: &["stdbool.h", "stddef.h", "stdint.h"],
        modules: &[
            "types",
            "process",
            "arrays",
            "operators",
            "invoke",
            "autograd",
            "symbols",
            "inference",
            "executors",
            "simple_bind",
            "iterators",
            "stores",
            "profiler",
        ],
    },
    Header { path: "mxnet/c_predict_api.h", includes: &["mxnet/c_api.h"], modules: &["predict"] },
    Header { path: "nnvm/c_api.h", includes: &["mxnet/c_api.h"], modules: &["nnvm"] },
];

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    println!("cargo::rerun-if-changed=src");
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libmxnet.so");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut all_exports = String::new();
    for header in HEADERS {
        let guard = header.path.to_uppercase().replace(['/', '.'], "_") + "_";
        let mut text = format!("/* Generated from remx's source. */\n#ifndef {guard}\n#define {guard}\n\n");
        text.extend(header.includes.iter().map(|other| format!("#include <{other}>\n")));
        for &module in header.modules {
            let mut source = PathBuf::from(format!("src/{module}.rs"));
            let code = fs::read_to_string(&source)?;
            let items = syn::parse_file(&code)?.items;
            // That module is written in C's types already.
            if module != "types" {
                let exports = exports::of_module(module, &items).to_string();
                source = out.join(format!("{module}.rs"));
                fs::write(&source, &exports)?;
                all_exports += &exports;
            }
            text += &heading(&code);
            text += &declarations(&source, &items)?;
        }
        let path = out.join("../../../include").join(header.path);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, text + "\n#endif\n")?;
    }
    Ok(fs::write(out.join("exports.rs"), all_exports)?)
}

/// A module's documentation, as a comment in C.
fn heading(code: &str) -> String {
    let lines: Vec<_> = code.lines().map_while(|line| line.strip_prefix("//!")).collect();
    format!("\n/*{:-<116}*/\n/*{} */\n\n", "", lines.join("\n *"))
}

/// Declares in C the functions of a file, and the type aliases among `items` whether or not those use them.
fn declarations(source: &Path, items: &[syn::Item]) -> Result<String> {
    let mut config = Config {
        language: Language::C,
        cpp_compat: true,
        no_includes: true,
        usize_is_size_t: true,
        documentation_style: DocumentationStyle::Doxy,
        line_length: 120,
        ..Config::default()
    };
    for item in items {
        if let syn::Item::Type(alias) = item {
            config.export.include.push(alias.ident.to_string());
        }
    }
    let mut text = Vec::new();
    Builder::new().with_config(config).with_src(source).generate()?.write(&mut text);
    Ok(String::from_utf8(text)?)
}
