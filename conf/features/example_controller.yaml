example_controller: {}
