# Where systemd looks, for the prefixes /usr and /usr/local.
systemdunitdir = $(prefix)/lib/systemd/system
systemdunit_DATA = dist/sysprofd.service
examplesdir = $(docdir)/examples
examples_DATA = dist/sysprofd.cron
dist_examples_DATA = dist/sysprofd.conf dist/sysprofd-daemonset.yaml

# A prefix can be given as late as `make install`, so these are made anew each time.
dist/sysprofd.service dist/sysprofd.cron: %: %.in FORCE
	@$(MKDIR_P) $(@D)
	@sed 's|@bindir[@]|$(bindir)|' $< >$@
FORCE:
CLEANFILES += dist/sysprofd.service dist/sysprofd.cron
EXTRA_DIST += dist/sysprofd.service.in dist/sysprofd.cron.in dist/make-deb dist/try-deb dist/debian
EXTRA_DIST += dist/packages.txt

# The administrator's settings are neither overwritten nor removed.
INSTALLED_CONFIG = $(DESTDIR)$(sysconfdir)/sysprofd.conf
install-data-hook: install-config
uninstall-hook: uninstall-config
.PHONY: install-config uninstall-config
install-config:
	test -e '$(INSTALLED_CONFIG)' || test -L '$(INSTALLED_CONFIG)' || \
		$(INSTALL_DATA) -D $(srcdir)/dist/sysprofd.conf '$(INSTALLED_CONFIG)'
uninstall-config:
	! cmp -s $(srcdir)/dist/sysprofd.conf '$(INSTALLED_CONFIG)' || rm '$(INSTALLED_CONFIG)'
