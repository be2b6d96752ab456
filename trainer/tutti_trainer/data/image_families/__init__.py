"""What each family of models does with images, a file for each."""
