site_name: genfast
site_description: Fused random-feature kernels for PyTorch
site_dir: build/docs
strict: true
# Links then work when the site is opened from disk.
use_directory_urls: false

theme:
  name: readthedocs
  # Pygments colours the code instead, so that a page loads nothing from another host.
  highlightjs: false
  navigation_depth: 2
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - codehilite:
      guess_lang: false
      noclasses: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false

nav:
  - Overview: index.md
  - install.md
  - Tutorials:
      - tutorials/swap-a-layer.md
      - tutorials/fused-loss.md
      - tutorials/regularise-an-encoder.md
      - tutorials/poisson.md
      - tutorials/train-gen.md
      - tutorials/synthetic-table.md
      - tutorials/own-network.md
      - tutorials/private-images.md
      - tutorials/regression.md
      - tutorials/kriging.md
      - tutorials/classification.md
      - tutorials/thompson-sampling.md
      - tutorials/detect-drift.md
      - tutorials/find-outliers.md
      - tutorials/hashing.md
  - User guide:
      - guide/method.md
      - guide/layers.md
      - guide/operations.md
      - guide/torch-tools.md
      - guide/hadamard.md
      - guide/estimators.md
      - guide/gaussian-processes.md
      - guide/two-sample-test.md
      - guide/signs.md
      - guide/migrating.md
      - guide/training.md
      - guide/own-networks.md
      - guide/data.md
      - guide/tables.md
      - guide/table-files.md
      - guide/evaluation.md
      - guide/privacy.md
      - guide/differential-privacy.md
      - guide/distributed.md
  - Reference:
      - reference/genfast.md
      - reference/functional.md
      - reference/nn.md
      - reference/sklearn.md
      - reference/report.md
      - reference/cli.md
      - reference/environment.md
      - reference/files.md
  - Measurements:
      - benchmarks.md
      - results/speed.md
      - experiments.md
      - results/gen.md
      - results/tables.md
      - results/models.md
      - results/outliers.md
      - results/signs.md
  - Internals:
      - gpu.md
      - development.md
