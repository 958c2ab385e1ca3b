version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - misspell
    - unconvert
