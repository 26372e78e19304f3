//! Writes the `extern "C"` wrapper of each public function, which checks the pointers and catches panics.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::ParseStream;
use syn::{
    Expr, FnArg, GenericArgument, Ident, Item, ItemFn, ItemType, Pat, PathArguments, PointerMutability, ReturnType,
    Token, Type, Visibility,
};

/// The wrappers of a module's functions, and the types of its callbacks as C sees them.
pub fn of_module(module: &str, items: &[Item]) -> TokenStream {
    let module = format_ident!("{module}");
    let export = |item: &Item| match item {
        Item::Fn(function) if matches!(function.vis, Visibility::Public(_)) => wrapper(&module, function),
        Item::Type(alias) if matches!(alias.vis, Visibility::Public(_)) => callback_type(alias),
        _ => TokenStream::new(),
    };
    items.iter().map(export).collect()
}

fn wrapper(module: &Ident, function: &ItemFn) -> TokenStream {
    let mut names = Vec::new();
    let mut raw_types = Vec::new();
    let mut checks = Vec::new();
    for input in &function.sig.inputs {
        let FnArg::Typed(input) = input else { panic!("a function of the API has no `self`") };
        let Pat::Ident(pattern) = &*input.pat else { panic!("a parameter of the API needs a name") };
        let name = format_ident!("{}", pattern.ident.to_string().trim_start_matches('_'));
        raw_types.push(raw_type(&input.ty));
        checks.push(check(&name, &input.ty));
        names.push(name);
    }
    // The offsets of a ragged table give the number of its items, and C may pass them after those.
    checks.sort_by_key(|check| check.to_string().contains("items_len"));

    let name = &function.sig.ident;
    let mut call = quote!(crate::#module::#name(#(#names),*));
    if matches!(function.sig.safety, syn::Safety::Unsafe(_)) {
        call = quote!(unsafe { #call });
    }
    let label = name.to_string();
    let (result, body) = match &function.sig.output {
        // What returns text cannot fail.
        ReturnType::Type(_, ty) if head(ty) == "Text" => (quote!(*const c_char), quote!(#call.0)),
        _ => (quote!(c_int), quote!(guard(#label, || { #(#checks)* #call }))),
    };
    let docs = function.attrs.iter().filter(|attr| attr.path().is_ident("doc"));
    quote! {
        #(#docs)*
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn #name(#(#names: #raw_types),*) -> #result { #body }
    }
}

fn callback_type(alias: &ItemType) -> TokenStream {
    let ItemType { attrs, ident, ty, .. } = alias;
    let Type::FnPtr(function) = &**ty else { panic!("{ident} is public, but is not the type of a callback") };
    let names = function.inputs.iter().map(|input| input.name.as_ref().map(|(name, _)| name));
    let raw_types = function.inputs.iter().map(|input| raw_type(&input.ty));
    quote! {
        #(#attrs)*
        pub type #ident = Option<extern "C" fn(#(#names: #raw_types),*)>;
    }
}

/// Statements that rebind `name` from what C passed to a value of type `ty`.
fn check(name: &Ident, ty: &Type) -> TokenStream {
    if is_plain(ty) {
        return TokenStream::new();
    }
    let label = name.to_string();
    let is_optional = head(ty) == "Option";
    let ty = if is_optional { argument(ty) } else { ty };
    let address = if head(ty) == "Callback" {
        quote!(let #name = #name.map_or(std::ptr::null_mut(), |function| function as *mut c_void);)
    } else {
        quote!(let #name = #name as *mut c_void;)
    };
    let Some((item, count)) = list(ty) else {
        return quote!(#address let #name = unsafe { Pointer::from_raw(&#name, #label) }?;);
    };
    let read = if is_plain(&item) { quote!(slice) } else { quote!(pointers) };
    let items = quote!(unsafe { #read(&#name, #count, #label) }?);
    if is_optional {
        quote!(#address let #name = if #name.is_null() { None } else { Some(#items) }; let #name = #name.as_deref();)
    } else {
        quote!(#address let #name = &#items[..];)
    }
}

/// The type that C passes for a parameter.
fn raw_type(ty: &Type) -> TokenStream {
    if let Some((item, _)) = list(ty) {
        let item = raw_type(&item);
        return quote!(*const #item);
    }
    match ty {
        Type::Reference(reference) => reference_type(&reference.elem),
        Type::Ptr(pointer) => {
            let target = raw_type(&pointer.elem);
            match pointer.mutability {
                PointerMutability::Const(_) => quote!(*const #target),
                PointerMutability::Mut(_) => quote!(*mut #target),
            }
        }
        _ => match head(ty).as_str() {
            "Option" | "Callback" => raw_type(argument(ty)),
            "Handle" | "Owned" => reference_type(argument(ty)),
            "Out" => {
                let target = raw_type(argument(ty));
                quote!(*mut #target)
            }
            "Text" => quote!(*const c_char),
            "Opaque" => quote!(*mut c_void),
            "Void" => quote!(c_void),
            "Char" => quote!(c_char),
            _ => quote!(#ty),
        },
    }
}

/// The type that stands in C for text, or for the handle of an object.
fn reference_type(target: &Type) -> TokenStream {
    let name = match head(target).as_str() {
        "str" | "Path" => return quote!(*const c_char),
        name if name.ends_with("Creator") => format_ident!("{name}"),
        name => format_ident!("{name}Handle"),
    };
    quote!(#name)
}

/// Whether a type is a number or a raw pointer, and so needs no check.
fn is_plain(ty: &Type) -> bool {
    let numbers = ["bool", "c_int", "u32", "i64", "u64", "usize", "f32", "Void", "Char"];
    matches!(ty, Type::Ptr(_)) || numbers.contains(&head(ty).as_str())
}

/// The two parts of `list![item; count]`.
fn list(ty: &Type) -> Option<(Type, Expr)> {
    let Type::Macro(list) = ty else { return None };
    let parts = list.mac.parse_body_with(|input: ParseStream| {
        let item = input.parse()?;
        input.parse::<Token![;]>()?;
        Ok((item, input.parse()?))
    });
    Some(parts.expect("a list is written `list![item; count]`"))
}

/// The name of a type without its arguments, or nothing if it has none.
fn head(ty: &Type) -> String {
    let Type::Path(path) = ty else { return String::new() };
    path.path.segments[0].ident.to_string()
}

/// The `T` of `Name<T>`.
fn argument(ty: &Type) -> &Type {
    if let Type::Path(path) = ty
        && let PathArguments::AngleBracketed(arguments) = &path.path.segments[0].arguments
        && let GenericArgument::Type(argument) = &arguments.args[0]
    {
        return argument;
    }
    panic!("{} needs a type as its argument", head(ty))
}
