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
      - { text: Start, href: 005_reading.ipynb }
      - { text: Scoreboard, href: 020_scoreboard.ipynb }
      - { text: Guides, href: 510_own_data.ipynb }
      - { text: API, href: 565_reference.ipynb }
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - { text: Home, href: index.ipynb }
      - auto: "0*.ipynb"
      - { section: The RBM, contents: "1[0-4]*.ipynb" }
      - { section: The convolutional RBM, contents: "1[5-9]*.ipynb" }
      - { section: The pmRBM, contents: "2*.ipynb" }
      - { section: Stacking, contents: "3[0-4]*.ipynb" }
      - { section: Detection, contents: "3[5-9]*.ipynb" }
      - { section: Experiments, contents: "4[0-4]*.ipynb" }
      - { section: Speed, contents: "4[5-9]*.ipynb" }
      - { section: Guides and reference, contents: "5*.ipynb" }
      - { section: "Appendix: what models share", contents: "6*.ipynb" }
      - { section: "Appendix: the CPU", contents: "7*.ipynb" }
      - { section: "Appendix: the GPU", contents: "8*.ipynb" }
      - { section: "Appendix: data and tools", contents: "9*.ipynb" }

metadata-files: [nbdev.yml]
