package pyenv

import "syscall"

func macOSVersion() string {
	version, _ := syscall.Sysctl("kern.osproductversion")
	return version
}
