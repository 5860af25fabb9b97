#[test]
fn misuse_of_the_macros_is_an_error_at_its_cause() {
    trybuild::TestCases::new().compile_fail("misuse/*.rs");
}
