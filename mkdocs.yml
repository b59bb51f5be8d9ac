site_name: Frequency-aware image generation
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: hooks.py
validation: { anchors: warn }
nav:
  - index.md
  - freqcore.md
  - wavelets.md
  - losses.md
  - analysis.md
  - Tasks: [styletransfer.md, translation.md, inversion.md, freqencoder.md, cwdiffusion.md, demo.md]
  - Reference: [data.md, training.md, drifting.md, metrics.md, export.md, formats.md, api.md]
  - Measurements: [results.md, benchmarks.md]
  - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths:
            - packages/freqcore/src
            - packages/freqkit/src
            - packages/styletransfer/src
            - packages/translation/src
            - packages/inversion/src
            - packages/freqencoder/src
            - packages/cwdiffusion/src
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            docstring_options: { warnings: false }
