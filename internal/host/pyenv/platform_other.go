//go:build !darwin

package pyenv

func macOSVersion() string { return "" }
