// Package limits tests real gateways at their resource limits: with many clients, with no free file
// descriptors and with a full disk. The tests use Linux interfaces to read and set a process's
// resources.
package limits
