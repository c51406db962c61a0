load_from:
  - python_module:
      module_name: jc_pipeline.definitions
      location_name: jc_pipeline
