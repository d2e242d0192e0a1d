//! Tests that rstest or test-case makes from a table.
//!
//! Both keep the user's function, and make a function without arguments for each case, which calls it.
//! They copy the test attribute to those, and know nothing of a fixture.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Expr, ItemFn, Stmt, parse_quote};

/// Whether this attribute makes a test for each case.
pub(crate) fn is_table(attribute: &Attribute) -> bool {
    let name = attribute.path().segments.last().map(|segment| segment.ident.to_string());
    matches!(name.as_deref(), Some("rstest" | "test_case" | "test_matrix"))
}

/// If `case` is the function of one case, this gives it a fixture and has it pass that on.
pub(crate) fn pass_fixture(case: &mut ItemFn) {
    if case.sig.inputs.is_empty() && case.block.stmts.iter_mut().any(pass_in) {
        case.sig.inputs.push(parse_quote!(__fixture: &::sandbox_harness::Fixture));
    }
}

/// Says whether `statement` is the one that needs the fixture.
fn pass_in(statement: &mut Stmt) -> bool {
    let Stmt::Local(syn::Local { pat, init: Some(init), .. }) = statement else { return false };
    match &mut *init.expr {
        // rstest takes an argument called `fixture` for one of its own fixtures.
        value if reads(&*value, quote!(fixture::default())) => *value = parse_quote!(__fixture),
        // test-case writes `let _result = super::test(arguments).await`.
        Expr::Await(awaited) if reads(pat, quote!(_result)) => {
            let Expr::Call(call) = &mut *awaited.base else { return false };
            call.args.insert(0, parse_quote!(__fixture));
        }
        _ => return false,
    }
    true
}

fn reads(code: &impl ToTokens, expected: TokenStream) -> bool {
    let text = |tokens: TokenStream| tokens.to_string().replace(char::is_whitespace, "");
    text(code.to_token_stream()) == text(expected)
}
