"""The engine, in layers. docs/architecture.md says what each holds, and imports run down them."""
