// Package migrate is the one place that understands what earlier releases stored. Each function derives, from what
// an old run, result or sweep does have, a fact that today's formats state outright. Stored files are never changed.
//
// The trainer's counterpart reads old checkpoints. trainer/tests/stored has a sample of each format.
package migrate
