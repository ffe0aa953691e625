site_name: Quarterdeck
site_description: Teams of LLM agents that can be trusted with money and customer data.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }

extra_css: [wide.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_overloads: false
            inherited_members: true
            members_order: [__all__, source]
            filters: ["!^_", "!^errors$"]
            extensions: [scripts/api_reference.py]
            docstring_section_style: list
            docstring_options: { warnings: false }

hooks: [scripts/api_index.py]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Home: index.md
  - quickstart.md
  - Build a team:
      - guides/tools.md
      - guides/runs.md
      - guides/conversations.md
      - guides/models.md
      - guides/local-model.md
      - guides/support-desk.md
  - Give it a shape:
      - choosing.md
      - guides/supervisor.md
      - guides/handoffs.md
      - guides/graphs.md
      - guides/team-builder.md
      - guides/custom-topologies.md
  - Keep the agent that you have:
      - guides/backtest.md
      - guides/guard.md
      - guides/gateway.md
      - coming-from.md
  - Control writes:
      - guides/approvals.md
      - guides/intent.md
      - guides/repeats.md
      - guides/controls.md
      - guides/late-writes.md
      - guides/receipts.md
  - Test before you ship:
      - guides/testing.md
      - guides/forks.md
      - guides/comparing.md
      - guides/bundled-suites.md
      - comparison/index.md
  - Go to production:
      - guides/serving.md
      - guides/sign-in.md
      - guides/console.md
      - guides/stores.md
      - guides/deploying.md
  - Connect other systems:
      - guides/mcp.md
      - guides/a2a.md
      - guides/observability.md
  - Understand:
      - guarantees.md
      - measurements.md
      - architecture.md
  - Reference:
      - glossary.md
      - reference/api.md
      - reference/cli.md
      - reference/suites.md
      - reference/statistics.md
      - reference/journal.md
      - reference/formats.md
