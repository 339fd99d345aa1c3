# `make docs` links README.md, docs/ and the files that they refer to into build/manual, and then runs this.
site_name: drnn-jax
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  *.py
  *.pyc

theme:
  name: readthedocs
  highlightjs: false  # The theme would fetch it from the network.

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Overview: README.md
  - Guides:
      - docs/json.md
      - docs/tools.md
      - docs/trees.md
      - docs/pretrained.md
      - docs/grammars.md
      - docs/programs.md
      - docs/encoder.md
      - docs/reordering.md
      - docs/python.md
      - docs/loop.md
      - docs/jobs.md
      - docs/deployment.md
      - docs/hardware.md
  - Reference:
      - docs/formats.md
      - docs/api.md
      - CHANGELOG.md
  - Figures:
      - docs/results.md
      - docs/speed.md
      - docs/data.md
  - Development:
      - docs/design.md
      - docs/contributing.md

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            line_length: 100
            merge_init_into_class: true
            members: false
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # Griffe sees no signature for a Flax module or a named tuple.
