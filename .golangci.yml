version: "2"
run:
  build-tags: [drill]
linters:
  enable: [errorlint, misspell, nilerr, unconvert]
  exclusions:
    generated: lax
    presets: [std-error-handling]
