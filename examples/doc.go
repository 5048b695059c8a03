// Package examples holds whole programs to copy, one in each directory.
package examples
