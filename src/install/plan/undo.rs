//! An uninstall, and the rollback of an install that failed.

use super::*;

impl Plan {
    pub async fn uninstall(root: &Root) -> Result<Self> {
        // Whatever else is odd about kubelet's files must not keep the shim from being removed.
        if let Ok(Kubelet { runtime: Some((runtime, _)), .. }) = Kubelet::find(root) {
            layout::refuse_own_socket(&runtime)?;
        }
        let known = Record::read(root)?;
        let record = known.clone().unwrap_or_else(|| Record::new(DEFAULT_PREFIX.into(), PathBuf::new()));
        let binary = layout::binary(&record.prefix);
        let facts = if root.live { Facts::gather(&binary).await? } else { Facts::default() };
        let remove = |path: &Path| root.exists(path).then(|| Step::Remove(path.into()));
        let mut plan = Self::default();

        // Nothing is written, so that this works on a full disk: the node's own state shows what is left to do.
        plan.steps.extend(remove(Path::new(DROP_IN)));
        if root.live && (root.exists(DROP_IN) || facts.unit_on_shim) {
            plan.steps.push(Step::Systemctl(DAEMON_RELOAD));
        }
        // A kubelet that our unfinished install left failing has no process to show for it.
        if facts.kubelet_on_shim || facts.unit_on_shim && record.phase != Phase::Installed {
            plan.steps.push(Step::RestartKubelet);
        }
        if facts.shim_loaded {
            plan.steps.push(Step::Systemctl(&["stop", "criscope.socket", "criscope.service"]));
        }
        let units: Vec<_> =
            [SERVICE_UNIT, SOCKET_UNIT].into_iter().filter_map(|unit| remove(Path::new(unit))).collect();
        let reload = root.live && (known.is_some() || !units.is_empty() || facts.scope_settings);
        plan.steps.extend((facts.scope_settings || facts.shim_loaded).then_some(Step::RemoveScopeSettings));
        plan.steps.extend(units);
        plan.steps.extend(reload.then_some(Step::Systemctl(DAEMON_RELOAD)));
        plan.steps.extend(root.live.then_some(Step::ClearCondition));

        let config = Path::new(config::DEFAULT_PATH);
        match fs::read(root.path(config)) {
            // An unfinished first install replaced the operator's file.
            _ if record.phase == Phase::Installing && root.exists(saved(config)) => {
                plan.steps.push(Step::Restore(config.into()))
            }
            Ok(text) if record.configs.contains(&sha256(&text)) => plan.steps.push(Step::Remove(config.into())),
            Ok(_) => plan.findings.push(format!("{} is kept, since install did not write it", config.display())),
            Err(_) => {}
        }
        plan.steps.extend(leftovers(root, &record.prefix).into_iter().map(Step::Remove));
        plan.steps.extend(root.exists(RUN_DIR).then(|| Step::RemoveTree(RUN_DIR.into())));
        let ours = known.is_some() || root.exists(SERVICE_UNIT);
        plan.steps.extend(remove(&binary).filter(|_| ours));

        plan.steps
            .extend(record.created_dirs.into_iter().rev().filter(|dir| root.exists(dir)).map(Step::RemoveIfEmpty));
        // The record goes last, since it is what names the rest.
        plan.steps.extend(root.exists(DEFAULT_STATE_DIR).then(|| Step::RemoveTree(DEFAULT_STATE_DIR.into())));
        Ok(plan.with_warnings(root, &facts))
    }

    /// Undoes an install that has failed. `failed` is the plan as far as it was tried.
    pub async fn rollback(root: &Root, failed: &[Step]) -> Result<Self> {
        let record = match Record::read(root)? {
            Some(record) if record.phase == Phase::Changing => record,
            Some(record) if record.phase == Phase::Installed => return Ok(Self::default()),
            _ => return Self::uninstall(root).await,
        };
        let to_restore = owned(&record.prefix).into_iter().filter(|path| root.exists(saved(path)));
        let mut steps: Vec<_> = to_restore.map(Step::Restore).collect();
        let restarted = failed.iter().any(|step| matches!(step, Step::RestartKubelet));
        let written = |file: &Path| failed.iter().any(|step| matches!(step, Step::Write { path, .. } if path == file));
        // A file with no saved copy is new. A drop-in that an earlier, killed run wrote is just as unproven.
        let (config, drop_in) = (Path::new(config::DEFAULT_PATH), Path::new(DROP_IN));
        let new = [(config, written(config)), (drop_in, written(drop_in) || restarted)];
        let new = new.into_iter().filter(|(path, touched)| *touched && !root.exists(saved(path)));
        steps.extend(new.map(|(path, _)| Step::Remove(path.into())));
        let reloaded = failed.iter().any(|step| matches!(step, Step::Systemctl(_)));
        steps.extend(reloaded.then_some(Step::Systemctl(DAEMON_RELOAD)));
        steps.extend(restarted.then_some(Step::RestartKubelet));
        steps.extend(root.live.then(|| Step::RefreshShim { binary: layout::binary(&record.prefix) }));
        steps.push(Step::Record(Record { phase: Phase::Installed, ..record }));
        Ok(Self { steps, ..Self::default() })
    }
}
