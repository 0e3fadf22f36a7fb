//! It is here, and not in the library, because trybuild builds its package's dependencies a second time.

#[test]
fn misuse_is_a_clear_compile_error() {
    trybuild::TestCases::new().compile_fail("tests/compile_errors/*.rs");
}
