.PHONY: dist test-dist

# The wheel is built from the sdist. It serves every MPI and every Python from 3.11 on; auditwheel tags it with the
# oldest glibc that it runs on, which depends on the machine that builds it.
dist: $(VENV)/dist.done
	rm -rf dist build/dist *.egg-info
	python -m build -o build/dist
	auditwheel repair --strip -w dist build/dist/*.whl
	mv build/dist/*.tar.gz dist

# The git URL installs the last commit.
test-dist: dist
	for source in $(abspath dist)/* git+file://$(CURDIR); do \
	  $(LIMIT) 900 sh tests/package/install_and_run.sh $$source || exit 1; \
	done
