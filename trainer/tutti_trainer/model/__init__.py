"""Loading, adapting, spreading and running the model."""
