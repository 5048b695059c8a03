package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// documents go into every archive, beside the program and docs/.
var documents = []string{"LICENSE", "README.md", "kvprog/kv.x", "packaging/hapax.service", "wireshark/kv.lua"}

func copyDocuments(dir string) error {
	if err := os.CopyFS(filepath.Join(dir, "docs"), os.DirFS("docs")); err != nil {
		return err
	}
	for _, path := range documents {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, filepath.Base(path)), text, 0o666); err != nil {
			return err
		}
	}
	return nil
}

func zipOf(files fs.FS) ([]byte, error) {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	err := errors.Join(archive.AddFS(files), archive.Close())
	return out.Bytes(), err
}

func tarOf(files fs.FS) ([]byte, error) {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	err := errors.Join(archive.AddFS(files), archive.Close(), compressed.Close())
	return out.Bytes(), err
}
