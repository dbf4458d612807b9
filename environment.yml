# For conda and Binder. postBuild installs the course itself, so that Binder
# can reuse this environment from one commit to the next.
name: layerbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14 # the newest that repo2docker accepts; it does not understand >=
  - pytorch-cpu>=2.10,<2.17 # conda-forge's builds lag behind constraints.txt
  - numpy>=2.4,<3
  - matplotlib-base>=3.10,<4
  - scikit-learn>=1.6.1,<2
  - ipywidgets>=8.1,<9
  - jupyterlab>=4.6,<5
  - babel>=2.18
  - chardet>=7
  - contourpy>=1.4
  - filelock>=4.2
  - ipython>=7.34
  - jinja2>=3.1
  - markupsafe>=2
  - openpyxl>=3.1.5
  - pillow>=12.3
  - psutil>=5.9.5
  - pip
