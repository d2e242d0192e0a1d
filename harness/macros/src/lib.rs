//! The test attribute of `sandbox-harness`, which re-exports and documents it.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod tables;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, ItemFn, Meta, Result};

/// Turns `async fn(&Fixture)` into a test that starts the fixture and always finishes it.
#[proc_macro_attribute]
pub fn test(arguments: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(arguments.into(), item.into()).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let builder = fixture_builder(arguments.clone())?;
    let mut function: ItemFn = syn::parse2(item)?;
    // The table has to expand first. It then copies this attribute to each case.
    if function.attrs.iter().any(tables::is_table) {
        function.attrs.push(syn::parse_quote!(#[::sandbox_harness::test(#arguments)]));
        return Ok(quote!(#function));
    }
    tables::pass_fixture(&mut function);
    let ItemFn { attrs, vis, sig, block } = function;
    if sig.asyncness.is_none() {
        return Err(Error::new_spanned(sig.fn_token, "the test must be an `async fn`"));
    }
    if sig.inputs.len() != 1 {
        let needed =
            "the test must take one argument, `fixture: &Fixture`; with rstest or test-case, the case's follow";
        return Err(Error::new(sig.paren_token.span.join(), needed));
    }

    let name = &sig.ident;
    // With this span, an unsuitable return type is reported where the user wrote it.
    let body = quote_spanned!(sig.output.span()=> async |__fixture| #name(__fixture).await);
    let runner = quote!(::sandbox_harness::__attribute);
    // libtest demands that a `#[should_panic]` test returns `()`.
    let (output, call) = match attrs.iter().find(|attribute| attribute.path().is_ident("should_panic")) {
        Some(attribute) => {
            let expected = expected_message(attribute)?;
            (quote!(), quote!(#runner::run_expecting_panic(#builder, #expected, #body)))
        }
        None => (quote!(-> ::sandbox_harness::Result<()>), quote!(#runner::run(#builder, #body))),
    };
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attrs)*
        #vis fn #name() #output {
            #sig #block
            #call
        }
    })
}

/// The value of `fixture = EXPR`, or else a builder with no settings of its own, with any `sandboxes = COUNT`.
fn fixture_builder(arguments: TokenStream) -> Result<TokenStream> {
    let (mut builder, mut room) = (quote!(::sandbox_harness::Fixture::builder()), quote!());
    let parser = syn::meta::parser(|argument| {
        let is_fixture = argument.path.is_ident("fixture");
        if !is_fixture && !argument.path.is_ident("sandboxes") {
            return Err(
                argument.error("the arguments are `sandboxes = COUNT`, and `fixture = EXPR` with a `FixtureBuilder`")
            );
        }
        let given: Expr = argument.value()?.parse()?;
        match is_fixture {
            true => builder = quote!(#given),
            false => room = quote!(.sandboxes(#given)),
        }
        Ok(())
    });
    parser.parse2(arguments)?;
    Ok(if room.is_empty() { builder } else { quote!((#builder)#room) })
}

/// The text that `#[should_panic]` looks for in the panic's message. It is empty if any panic will do.
fn expected_message(should_panic: &Attribute) -> Result<Expr> {
    match &should_panic.meta {
        Meta::Path(_) => Ok(syn::parse_quote!("")),
        Meta::NameValue(pair) => Ok(pair.value.clone()),
        Meta::List(list) => Ok(list.parse_args::<syn::MetaNameValue>()?.value),
    }
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use super::expand;

    #[test]
    fn a_misuse_says_what_is_needed() {
        let refusal = |arguments, item| expand(arguments, item).unwrap_err().to_string();
        assert_eq!(refusal(quote!(), quote! { fn t(fixture: &Fixture) {} }), "the test must be an `async fn`");
        assert_eq!(
            refusal(quote!(), quote! { async fn t() {} }),
            "the test must take one argument, `fixture: &Fixture`; with rstest or test-case, the case's follow"
        );
        assert_eq!(
            refusal(quote!(flavor = "current_thread"), quote! { async fn t(fixture: &Fixture) {} }),
            "the arguments are `sandboxes = COUNT`, and `fixture = EXPR` with a `FixtureBuilder`"
        );
    }
}
