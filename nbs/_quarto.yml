project:
  type: website

format:
  html:
    theme: [cosmo, styles.scss]
    toc: true
    html-math-method: mathml
    code-overflow: scroll
    code-copy: hover
    format-links: false
    grid: { body-width: 1020px, margin-width: 200px }

website:
  page-navigation: true
  search: { location: navbar, type: overlay }
  navbar:
    background: primary
    left:
      - { text: Start, href: 01_reading.ipynb }
      - { text: Scoreboard, href: 03_scoreboard.ipynb }
      - { text: Guides, href: guides/10_own_data.ipynb }
      - { text: API, href: reference/30_reference.ipynb }
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - { text: Home, href: index.ipynb }
      - auto: "0*.ipynb"
      - { section: "1. The RBM", contents: "1_rbm/*.ipynb" }
      - { section: "2. The convolutional RBM", contents: "2_conv_rbm/*.ipynb" }
      - { section: "3. The pmRBM", contents: "3_pmrbm/*.ipynb" }
      - { section: "4. Stacking", contents: "4_stacking/*.ipynb" }
      - { section: "5. Detection", contents: "5_detection/*.ipynb" }
      - { section: Beyond the papers, contents: "beyond/*.ipynb" }
      - { section: Experiments, contents: "experiments/*.ipynb" }
      - { section: Guides, contents: "guides/*.ipynb" }
      - { section: Reference, contents: "reference/*.ipynb" }
      - section: Internals
        contents:
          - { section: What models share, contents: "internals/core/*.ipynb" }
          - { section: Backends, contents: "internals/backends/*.ipynb" }
          - { section: CPU kernels, contents: "internals/cpu/*.ipynb" }
          - { section: CUDA kernels, contents: "internals/cuda/*.ipynb" }
          - { section: Data, contents: "internals/data/*.ipynb" }
          - { section: Tools, contents: "internals/tools/*.ipynb" }

metadata-files: [nbdev.yml]
