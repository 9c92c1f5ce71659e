site_name: optirl
site_description: Certified optimistic exploration for bandits and reinforcement learning
use_directory_urls: false
strict: true
validation:
  nav:
    omitted_files: warn
  links:
    anchors: warn
    unrecognized_links: warn
not_in_nav: |
  examples/**
  LICENSE.md
hooks:
  - scripts/site_hooks.py

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.sections, navigation.footer, navigation.top, content.code.copy, search.highlight]
extra_css: [style.css]

plugins:
  - search:
      separator: '[\s\-,()]+|(?<=optirl)\.'  # LinUCB.bounds is then one word.
  - mkdocstrings:
      handlers:
        python:
          paths: [., solvers]
          options:
            preload_modules: [optirl_solvers]
            extensions: [dataclasses, scripts/reference.py]
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warnings: false
            inherited_members: true
            merge_init_into_class: true
            filters: ["!^_", "!^(STATE|add_checked|check_state|read_rounds|choose_predicted|wrapped)$"]
            heading_level: 2
            show_root_heading: true
            show_root_members_full_path: true
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: index.md
  - Tutorials:
      - A first run: tutorials/first-run.md
      - Solve linear and kernel instances: tutorials/solve.md
      - Swap or write a backend: tutorials/backend.md
      - Verify a bound: tutorials/verify.md
      - Bring your own MDP: tutorials/own-mdp.md
      - A model with a few unknowns: tutorials/own-model.md
      - Tell the agent what you know: tutorials/side-knowledge.md
      - Your own radius: tutorials/own-radius.md
      - A policy from your own table: tutorials/logged-steps.md
  - Guides:
      - choosing.md
      - running.md
      - guarantees.md
      - bandits.md
      - logged-data.md
      - MDPs:
          - environments.md
          - auto and Guarded: guarded.md
          - classes.md
          - vector-states.md
          - cooperation.md
      - Experiments:
          - studies.md
          - verify.md
          - saving.md
  - Theory:
      - Algorithms:
          - golf.md
          - planner.md
          - likelihood.md
          - opera.md
          - olive.md
          - baselines.md
          - bandit-theory.md
          - logged-theory.md
      - Nonlinear classes:
          - generalized-linear.md
          - nonlinear.md
          - parametric-golf.md
      - Bounds:
          - run-bounds.md
          - gaps.md
          - surveys.md
          - radii.md
          - noise.md
          - discounting.md
      - Hardness:
          - dimensions.md
          - hard-instances.md
  - Extending:
      - extending.md
      - backends.md
      - architecture.md
  - Reference:
      - glossary.md
      - bibliography.md
      - claims.md
      - comparison.md
      - benchmarks.md
      - CHANGELOG.md
      - API:
          - api.md
          - reference/running.md
          - reference/agents.md
          - reference/bandits.md
          - reference/environments.md
          - reference/data.md
          - reference/classes.md
          - reference/solvers.md
          - reference/dimensions.md
          - reference/bounds.md
          - reference/verification.md
